import pytest
from support import fails

from tokbin import DataError
from tokbin.errors import Code
from tokbin.format.settings import Settings
from tokbin.inputs.discovery import discover
from tokbin.storage import locate

NAMES = [
    "B.JSONL",
    "a.jsonl",
    "a/x.parquet",
    "a/y/z.jsonl.gz",
    "b[1]/c.jsonl",
    ".hidden/d.jsonl",
    "notes.pdf",
]


@pytest.fixture
def found(anywhere):
    for name in NAMES:
        (locate(anywhere) / name).write(b"x")

    def call(*paths, **settings):
        return discover(
            [f"{anywhere}/{path}" for path in paths], Settings(**settings), locate(anywhere) / "out"
        )

    return call


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ([""], NAMES[:5]),
        (["a"], ["x.parquet", "y/z.jsonl.gz"]),
        (["b[1]", "a.jsonl"], ["c.jsonl", "a.jsonl"]),
        (["*.jsonl"], ["a.jsonl"]),
        (["**/*.jsonl"], ["a.jsonl", "b[1]/c.jsonl"]),
        (["*/y"], ["a/y/z.jsonl.gz"]),
        (["a.jsonl", "a*"], ["a.jsonl", "a/x.parquet", "a/y/z.jsonl.gz"]),
    ],
)
def test_files_folders_and_globs(found, paths, names):
    assert [file.name for file in found(*paths).files] == names


def test_what_is_left_out_is_counted(found):
    messages = [issue.message for issue in found("", "a.jsonl").issues if issue.code == Code.FILES_LEFT_OUT]
    assert messages == [
        "left out 1 file(s), hidden: .hidden/d.jsonl",
        "left out 1 file(s), of no known type: notes.pdf",
        "left out 1 file(s), named twice: a.jsonl",
    ]


def test_pattern_and_format(found):
    assert [file.name for file in found("", pattern="*.gz").files] == ["a/y/z.jsonl.gz"]
    assert len(found("notes.pdf", format="jsonl").files) == 1
    with fails(DataError, Code.UNKNOWN_FORMAT, "notes.pdf", "--format"):
        found("notes.pdf")


@pytest.mark.parametrize("path", ["absent", "*.zst", "notes*"])
def test_each_input_must_match_something(found, path):
    with fails(DataError, Code.NO_INPUT, path):
        found("a.jsonl", path)


def test_files_that_may_be_data_are_left_out_with_a_warning(found, anywhere):
    for name in [
        "out/0123456789abcdef/00000-00.skipped.jsonl",
        "out/meta.json",
        "out/mine.jsonl",
        "more.zip",
    ]:
        (locate(anywhere) / name).write(b"x")
    inputs = found("")
    assert [file.name for file in inputs.files] == NAMES[:5]
    warnings = [issue.message.rpartition(": ")[2] for issue in inputs.issues if issue.level == "warning"]
    assert warnings == ["more.zip", "out/mine.jsonl"]
