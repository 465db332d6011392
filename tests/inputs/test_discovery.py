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


@pytest.mark.parametrize("settings", [{}, {"format": "json"}])
def test_what_tools_leave_beside_the_data_is_left_out(tmp_path, listed, settings):
    beside = [
        "README.md",
        "_SUCCESS",
        "_delta_log/0.json",
        "_temporary/0/a.json",
        "a.json.crc",
        "a_stats.json",
    ]
    beside += ["cache-0123456789abcdef.arrow", "dataset_dict.json", "dataset_info.json", "state.json"]
    data = ["_a.JSON", "c4-train.00000-of-01024.json.gz", "real-estate.json"]
    inputs = listed(dict.fromkeys(beside + data, b"x"), **settings)
    assert [file.name for file in inputs.files] == data
    assert sum(issue.count for issue in inputs.issues if issue.code == Code.FILES_LEFT_OUT) == len(beside)
    assert len(discover([tmp_path / "state.json"], Settings(**settings), None).files) == 1


def test_a_file_named_like_metadata_is_data_if_it_is_alone(listed):
    assert len(listed({"metadata.json": b"x"}).files) == 1


def test_data_with_a_suspect_name_is_read(listed):
    data = ["Notice to Quit.txt", "high_school_statistics.json", "license-plates.txt", "mix.json"]
    beside = ["DATASET_README.txt", "LICENSE.txt", "md5sums.txt"]
    inputs = listed(dict.fromkeys(data + beside, b'{"text": "a"}') | {"stats.json": b'{"n": 1}'})
    assert [file.name for file in inputs.files] == data
    assert inputs.issues[-1].message.startswith("reading files of several formats: 2 text (Notice")


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["train/data-0.arrow", "test/data-0.arrow"], 1),
        (["c4-train.00000-of-01024.json.gz", "c4-validation.00000-of-00008.json.gz", "dev.json"], 2),
        (["test/a.txt", "b.txt"], 0),
        (["train-1.txt", "the-test-of-time.txt", "contest.txt"], 0),
    ],
)
def test_held_out_files_beside_training_files_give_a_warning(listed, names, count):
    issues = listed(dict.fromkeys(names, b"x")).issues
    assert sum(issue.count for issue in issues if issue.level == "warning") == count
