"""Text files with a structure, a few bad files among many, and long runs of nothing."""

import gzip
import json

import pytest
from support import documents, expected_ids, fails, write_bytes, write_jsonl

import tokbin
from tokbin.errors import Code, DataError
from tokbin.inputs import reader

LATIN = "A café opened.".encode("latin-1")


@pytest.fixture
def build(tmp_path, tiny):
    def call(files, **options):
        for name, data in files.items():
            write_bytes(tmp_path / "in" / name, data.encode() if isinstance(data, str) else data)
        return tokbin.build(tmp_path / "out", tmp_path / "in", tiny, overwrite=True, **options)

    return call


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("A story.\n<|endoftext|>\n" * 500, "--separator '<|endoftext|>'"),
        ("A story.<|end_of_text|>" * 20, "--separator '<|end_of_text|>'"),
        ("A line. </s>\n" * 20, "--separator '</s>'"),
        ('{"id": "1", "text": "A page."}\n' * 3, "--format jsonl"),
        ("WARC/1.0\r\nWARC-Type: warcinfo\r\n\r\n", "warcio"),
        ("The mark <|endoftext|> ends a text.\n" * 50, None),
        ('eos = "<|endoftext|>"\nend = `</s>`\n' * 50, None),
        ("An example:\n<|endoftext|>\n" * 3, None),
        ('{"a": 1}\nis an object, and this is a book about them.\n', None),
    ],
    ids=range(9),
)
def test_structure_in_a_text_file_is_a_warning(build, name, text, advice):
    found = [issue.message for issue in build({name: text}).issues if issue.code == Code.STRUCTURE_IN_TEXT]
    assert [advice in message for message in found] == ([True] if advice else [])


def test_one_book_in_a_legacy_encoding_is_one_skipped_record(build):
    result = build({f"{n}.txt": "A book." for n in range(20)} | {"latin.txt": LATIN})
    assert (result.stats.n_docs, result.stats.skipped_by_reason) == (20, {"invalid-utf8": 1})


@pytest.mark.parametrize(("n_plain", "code"), [(0, Code.NO_USABLE_RECORD), (3, Code.TOO_MANY_SKIPPED)])
def test_a_small_folder_in_a_legacy_encoding_stops(build, n_plain, code):
    with fails(DataError, code, "--encoding"):
        build({f"{n}.txt": "A book." if n < n_plain else LATIN for n in range(9)})


def test_nan_is_empty(tmp_path, tiny):
    path = write_jsonl(tmp_path / "a.jsonl", ["one", float("nan"), float("inf")])
    stats = tokbin.build(tmp_path / "out", path, tiny).stats
    assert (stats.n_docs, stats.n_empty, stats.n_skipped) == (1, 1, 1)


@pytest.mark.parametrize("table", [{"text": {"0": "a"}}, {"0": {"text": "a"}}, {"columns": [], "data": []}])
def test_a_table_from_pandas_is_told_how_to_be_saved(build, table):
    with fails(DataError, Code.NO_USABLE_RECORD, "orient='records', lines=True"):
        build({"a.json": json.dumps(table)})


@pytest.mark.parametrize("unit_size", [None, 20])
def test_every_broken_file_is_named(build, unit_size):
    good = b'{"text": "one"}\n'
    files = {
        "a.json.gz": gzip.compress(good),
        "b.jsonl": good,
        "c.json": b"[" + good,
        "d.jsonl": '{"body": 1}',
    }
    with fails(
        DataError, Code.UNREADABLE_INPUT, "a.json.gz is compressed twice", "c.json: the", "d.jsonl has no"
    ):
        build(files, unit_size=unit_size)


def test_the_list_of_broken_files_is_bounded(build):
    with pytest.raises(DataError) as caught:
        build({f"{n}.json": "[{" for n in range(50)})
    assert str(caught.value).count("ends early") == 20


def test_empty_records_are_logged_as_runs_wherever_batches_are_cut(build, monkeypatch):
    texts = ["one", *[None] * 3000, 5, "", "", "two", None]
    files = {"a.jsonl.gz": "".join(json.dumps({"text": text}) + "\n" for text in texts)}
    logs = set()
    for batch_bytes in (1000, 1 << 20):
        monkeypatch.setattr(reader, "BATCH_BYTES", batch_bytes)
        result = build(files)
        logs.add((result.path / result.build / "00000-00.skipped.jsonl").read_text())
    [log] = logs
    assert (log.count("\n"), result.stats.n_empty) == (4, 3003)
    listed = [record.line for record in tokbin.skipped_records(result.path, with_empty=True)]
    assert listed == [*range(2, 3005), 3006]


@pytest.mark.parametrize("blank", ["\n", "\r\n", "  \n"])
def test_long_runs_of_blank_lines_keep_the_line_numbers(build, tiny, blank):
    gap = blank * 9001
    files = {
        "a.jsonl": f'{gap}{{"text": "one"}}\n{gap}{{"text": "two"}}\n{gap}',
        "b.csv": f'{gap}id,text\n{gap}1,"a\n{gap}b"\n{gap}2,c\n{gap}',
        "c.txt": f"{gap}d\n{gap}e",
    }
    result = build(files, separator="\n", quoting="csv")
    assert documents(result.path) == expected_ids(
        tiny, ["one", "two", f"a\n{gap}b".replace("\r", ""), "c", "d", "e"]
    )
    source = tokbin.read_source(result.path)
    assert [source.origin(i).line for i in range(6)] == [9002, 18004, 18004, 36008, 9002, 18004]
    assert result.stats.n_empty == 18002


def test_a_document_from_python_has_no_line(tmp_path, tiny):
    result = tokbin.Dataset(tmp_path).write("notes", ["One."], tiny)
    assert tokbin.read_source(result.path).origin(0).line is None
