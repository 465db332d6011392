import pytest
from support import fails, write_bytes, write_jsonl

import tokbin
from tokbin.errors import Code


def levels(result):
    return [issue.level for issue in result.issues if issue.code == Code.SAME_DATA]


@pytest.mark.parametrize("settings", [{}, {"valid": 0.5, "unit_size": "4K", "shard_size": 300}])
@pytest.mark.parametrize(("whole", "part"), [(2, 2), (60, 3), (60, 60)])
def test_the_same_data_twice_is_not_published_under_strict(tmp_path, texts, tiny, whole, part, settings):
    write_jsonl(tmp_path / "in/00.jsonl", texts[:whole])
    write_jsonl(tmp_path / "in/00.jsonl.zst", ["", *texts[:part]])
    write_jsonl(tmp_path / "in/01.jsonl", texts[100:130])
    with fails(tokbin.TokbinError, Code.STRICT, "00.jsonl and ", "00.jsonl.zst"):
        tokbin.build(tmp_path / "new", tmp_path / "in", tiny, strict=True, **settings)
    assert not (tmp_path / "new/meta.json").exists()


def test_the_task_that_publishes_sees_the_files_of_all(tmp_path, texts, tiny):
    inputs = [write_jsonl(tmp_path / name, texts) for name in ("a.jsonl.gz", "b.jsonl.xz")]
    results = [tokbin.build(tmp_path / "out", inputs, tiny, unit_size="1K", task=f"{n}/2") for n in (0, 1)]
    assert list(map(levels, results)) == [[], ["warning"]]


@pytest.mark.parametrize("common", [["licence"], ["licence", "contents"], list("abcd"), ["gone"] * 5])
def test_common_first_pages_are_no_copy(tmp_path, texts, tiny, common):
    inputs = [write_jsonl(tmp_path / f"{n}.jsonl", [*common, *texts[n : n + 5]]) for n in (0, 5, 10)]
    assert not levels(tokbin.build(tmp_path / "out", inputs, tiny))


@pytest.mark.parametrize(
    ("distinct", "expected"), [(1, ["info"]), (20, ["warning"]), (38, ["info"]), (40, [])]
)
def test_equal_files_of_one_document_warn_only_as_a_copied_folder(tmp_path, tiny, distinct, expected):
    for number in range(40):
        write_bytes(tmp_path / f"in/{number}.txt", b"text %d" % (number % distinct))
    assert levels(tokbin.build(tmp_path / "out", tmp_path / "in", tiny)) == expected
