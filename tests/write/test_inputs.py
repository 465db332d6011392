"""What a build makes of unusual files and records, and what it says of them."""

import json

import pytest
from support import documents, expected_ids, fails, shard_hashes, write_bytes, write_jsonl

import tokbin
from tokbin import DataError
from tokbin.errors import Code
from tokbin.inputs import reader


def test_a_mixed_folder_from_the_command_line(tmp_path, tiny, cli):
    folder = tmp_path / "in"
    write_bytes(folder / "a.JSON.bz2", b'[{"Text": "one \\ud83d"}, {"Text": "two"}]')
    write_bytes(folder / "b.txt", "three\r\n\r\nfour\r\n4".encode("utf-16"))
    write_bytes(folder / "dataset_info.json", b"{}")
    document = cli("build", folder / "out", "--from", folder, "--tokenizer", tiny, "--separator", r"\n\n")
    assert documents(folder / "out") == expected_ids(tiny, ["one \ufffd", "two", "three", "four\n4"])
    assert document["result"]["stats"]["counted"] == {"lone-surrogate": 1, "respelled-field": 2}
    remarks = {issue["code"] for issue in document["result"]["issues"]}
    assert {Code.FILES_LEFT_OUT, Code.TEXT_MENDED, Code.FIELD_RESPELLED} <= remarks
    assert tokbin.read_source(folder / "out").id_of_doc(3) == "b.txt:1"


def test_counts_land_in_the_same_shards_whatever_the_batches(tmp_path, tiny, monkeypatch):
    lines = [json.dumps({"text" if n % 3 else "TEXT": f"{n} " + "\udc00" * (n % 4)}) for n in range(300)]
    path = write_bytes(tmp_path / "a.jsonl", "\n".join(lines).encode())
    result = tokbin.build(tmp_path / "one", path, tiny, shard_size=500, valid=0.2)
    assert result.stats.counted == {"lone-surrogate": 450, "respelled-field": 100}
    monkeypatch.setattr(reader, "BATCH_BYTES", 100)
    tokbin.build(tmp_path / "two", path, tiny, shard_size=500, valid=0.2)
    assert shard_hashes(tmp_path / "one") == shard_hashes(tmp_path / "two")


def test_lone_surrogates_from_python_are_counted(tmp_path, tiny):
    result = tokbin.Dataset(tmp_path).write("out", ["a\ud800\ufffd", "b"], tiny)
    assert result.stats.counted == {"lone-surrogate": 1}
    assert documents(tmp_path / "out") == expected_ids(tiny, ["a\ufffd\ufffd", "b"])


def test_skipped_records_are_listed_with_their_true_lines(tmp_path, tiny, cli):
    lines = [b'{"text": "fine"}'] * 400
    lines[6], lines[150], lines[151], lines[200], lines[399] = (
        b"",
        b"{",
        b'{"text": 1}',
        b'{"text": ""}',
        b"{}",
    )
    path = write_bytes(tmp_path / "a.jsonl", b"\n".join(lines))
    tokbin.build(tmp_path / "out", path, tiny, unit_size=500, shard_size=100)
    listed = cli("show", tmp_path / "out", "--skipped")["result"]["skipped"]
    assert [(record["place"], record["reason"]) for record in listed] == [
        (f"{path}, line 151", "bad-json"),
        (f"{path}, line 152", "not-text"),
        (f"{path}, line 400", "no-field"),
    ]
    everything = tokbin.skipped_records(tmp_path / "out", with_empty=True)
    assert [record.line for record in everything] == [151, 152, 201, 400]


@pytest.mark.parametrize(("good", "bad"), [(0, 1), (500, 1), (1000, 100)])
def test_a_legacy_encoding_is_named_with_its_fix(tmp_path, tiny, good, bad):
    path = write_bytes(tmp_path / "a.jsonl", b'{"text": "plain"}\n' * good + b'{"text": "caf\xe9"}\n' * bad)
    try:
        [said] = [
            i.message for i in tokbin.build(tmp_path / "out", path, tiny).issues if i.level == "warning"
        ]
    except DataError as error:
        said = str(error)
    assert "legacy encoding" in said and "--encoding" in said and f"line {good + 1}" in said
    tokbin.build(tmp_path / "out", path, tiny, encoding="cp1252", overwrite=True)
    assert documents(tmp_path / "out")[-1:] == expected_ids(tiny, ["café"])


def test_the_limit_on_a_record_can_be_raised_without_starting_anew(tmp_path, tiny):
    texts = [*["short"] * 200, "long " * 2000, "last"]
    path = write_jsonl(tmp_path / "a.jsonl", texts)
    options = {"unit_size": 1000, "shard_size": 100, "workers": 1}
    for resume in (False, True):  # which keeps the limit
        with fails(DataError, Code.RECORD_TOO_LONG, path, "--max-record"):
            tokbin.build(
                tmp_path / "out", path, tiny, max_record=None if resume else "4K", resume=resume, **options
            )
    result = tokbin.build(tmp_path / "out", path, tiny, max_record="16K", **options)
    assert Code.RESUMED in [issue.code for issue in result.issues]
    assert documents(tmp_path / "out") == expected_ids(tiny, texts)


def test_lines_that_end_in_cr_are_named(tmp_path, tiny):
    path = write_bytes(tmp_path / "a.jsonl", b'{"text": "a"}\r{"text": "b"}\r')
    with fails(DataError, Code.NO_USABLE_RECORD, "CR alone"):
        tokbin.build(tmp_path / "out", path, tiny)


def test_files_that_are_empty_or_lack_the_separator_give_warnings(tmp_path, tiny):
    for name, data in {"a.txt": b"a\r\rb", "b.txt": b"a\n\nbbbbbbbbbbbbbbbbbbbbb", "c.jsonl": b""}.items():
        write_bytes(tmp_path / "in" / name, data)
    result = tokbin.build(tmp_path / "out", tmp_path / "in", tiny, separator="\n\n", unit_size=5)
    warnings = [(issue.code, issue.count) for issue in result.issues if issue.level == "warning"]
    assert warnings == [(Code.EMPTY_FILES, 1), (Code.NO_SEPARATOR, 1)]


@pytest.mark.parametrize("overwrite", [False, True])
def test_shards_that_another_reader_wrote_are_not_resumed(tmp_path, tiny, monkeypatch, overwrite):
    path = write_jsonl(tmp_path / "a.jsonl", [*["short"] * 200, "long " * 100])
    options = {"unit_size": 1000, "shard_size": 100, "workers": 1}
    with monkeypatch.context() as patch, fails(DataError, Code.RECORD_TOO_LONG):
        patch.setattr("tokbin.format.plan.READER_VERSION", 2)
        tokbin.build(tmp_path / "out", path, tiny, max_record=100, **options)
    if overwrite:
        result = tokbin.build(tmp_path / "out", path, tiny, overwrite=True, **options)
        assert Code.RESUMED not in [issue.code for issue in result.issues]
    else:
        with fails(tokbin.ResumeError, Code.BUILD_CHANGED, "how it reads files"):
            tokbin.build(tmp_path / "out", path, tiny, **options)


@pytest.mark.parametrize("option", ["fewest_tokens", "parse_special"])
def test_a_loaded_tokenizer_gives_no_other_ids_in_a_build(tmp_path, tiny, option):
    tokenizer, path = (
        tokbin.Tokenizer.load(tiny, **{option: True}),
        write_jsonl(tmp_path / "a.jsonl", ["the"]),
    )
    with pytest.raises(tokbin.ConfigError, match=option):
        tokbin.build(tmp_path / "out", path, tokenizer)
    with pytest.raises(tokbin.ConfigError, match=option):
        tokbin.Dataset(tmp_path).write("out", ["the"], tokenizer)
    tokbin.build(tmp_path / "out", path, tokenizer, eos=False, **{option: True})
    assert documents(tmp_path / "out") == [tokenizer.encode("the").ids]
