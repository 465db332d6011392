"""Holdouts, ids, appends and dry runs."""

import shutil
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    documents,
    expected_ids,
    fails,
    make_texts,
    shard_hashes,
    stop_partway,
    write_bytes,
    write_jsonl,
)

import tokbin
from tokbin import CompatibilityError, ResumeError
from tokbin.errors import Code
from tokbin.inputs import batch


def parted(texts, fraction):
    valid = [text for text in texts if zlib.crc32(text.encode()) < fraction * 2**32]
    return [text for text in texts if text not in valid], valid


def both_splits(path):
    return documents(path), documents(path, "valid")


def test_a_holdout_goes_by_content_and_survives_a_resume(tmp_path, texts, tiny, monkeypatch):
    path = write_jsonl(tmp_path / "a.jsonl", texts * 2)
    options = {"valid": 0.2, "id_field": "id", "unit_size": "16K", "shard_size": "3K"}
    tokbin.build(tmp_path / "whole", path, tiny, **options)
    monkeypatch.setattr(batch, "BATCH_BYTES", 700)
    stop_partway(tmp_path / "out", path, tiny, **options)
    tokbin.build(tmp_path / "out", resume=True)
    assert shard_hashes(tmp_path / "out") == shard_hashes(tmp_path / "whole")
    train, valid = parted(texts * 2, 0.2)
    assert 80 < len(valid) < 160
    assert both_splits(tmp_path / "out") == (expected_ids(tiny, train), expected_ids(tiny, valid))
    source = tokbin.read_source(tmp_path / "out", "valid")
    for i, text in enumerate(valid):
        assert (texts * 2)[int(source.id_of_doc(i))] == text and source.origin(i).line == int(
            source.id_of_doc(i)
        ) + 1


def test_an_empty_holdout_and_a_stale_one_are_warned_of(tmp_path, data, tiny):
    def warnings(**options):
        return [
            issue.code
            for issue in tokbin.build(tmp_path / "out", data, tiny, **options).issues
            if issue.level == "warning"
        ]

    assert warnings(valid=1e-9) == warnings(overwrite=True) == [Code.HOLDOUT]


def test_ids_of_each_kind(tmp_path, tiny):
    ids = ["", '"id": null,', '"id": "é\\n",', '"id": -12345678901234567890123,', '"id": 1.5,', '"id": 0,']
    write_bytes(tmp_path / "in/a.jsonl", "\n".join(f'{{{each} "text": "a"}}' for each in ids).encode())
    pq.write_table(pa.table({"text": ["a", "", "b"], "id": [7, 8, None]}), tmp_path / "in/b.parquet")
    result = tokbin.build(tmp_path / "out", tmp_path / "in", tiny, id_field="id")
    expected = [
        "a.jsonl:0",
        "a.jsonl:1",
        "é\n",
        "-12345678901234567890123",
        "a.jsonl:4",
        "0",
        "7",
        "b.parquet:2",
    ]
    assert list(map(tokbin.read_source(tmp_path / "out").id_of_doc, range(8))) == expected
    assert [issue.count for issue in result.issues if issue.code == Code.IDS_MISSING] == [4]


def test_append_takes_only_new_files_and_inherits_the_rest(tmp_path, data, texts, tiny):
    out, more = tmp_path / "out", make_texts(200, seed=1)
    tokbin.build(out, data, tiny, valid=0.1, append=True)
    assert not tokbin.build(out, data, append=True).changed
    write_jsonl(data / "0.jsonl", more + texts[:20])
    (tmp_path / "link").symlink_to(data)
    stop_partway(out, tmp_path / "link", append=True, unit_size="4K")
    assert tokbin.build(out, resume=True).stats.n_docs == 220
    assert both_splits(out) == tuple(
        expected_ids(tiny, part) for part in parted(texts + more + texts[:20], 0.1)
    )
    (tmp_path / "alias.jsonl").symlink_to(data / "a.jsonl")
    assert not tokbin.build(out, tmp_path / "alias.jsonl", append=True).changed


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda data: write_jsonl(data / "a.jsonl", ["other"]), "a.jsonl has changed"),
        (lambda data: (data / "a.jsonl").rename(data / "z.jsonl"), "z.jsonl seems to be"),
        (
            lambda data: (
                shutil.move(data / "a.jsonl", data / "c", shutil.copy) and (data / "c/a.jsonl").touch()
            ),
            "moved",
        ),
    ],
)
def test_append_refuses_what_might_repeat_documents(tmp_path, data, tiny, change, named):
    tokbin.build(tmp_path / "out", data, tiny)
    change(data)
    with fails(ResumeError, Code.CANNOT_APPEND, named):
        tokbin.build(tmp_path / "out", data, append=True)


def test_append_refuses_another_holdout_or_tokenizer(tmp_path, data, tiny, gpt2):
    tokbin.build(tmp_path / "out", data, tiny, valid=0.1)
    write_jsonl(data / "z.jsonl", ["more"])
    with fails(ResumeError, Code.CANNOT_APPEND, "--valid 0.2"):
        tokbin.build(tmp_path / "out", data, append=True, valid=0.2)
    with fails(CompatibilityError, Code.SOURCE_EXISTS, "the tokenizer is"):
        tokbin.build(tmp_path / "out", data, gpt2, append=True)


def test_a_dry_run_writes_nothing_and_comes_close(tmp_path, tiny):
    path = write_jsonl(tmp_path / "a.jsonl", make_texts(5000))
    estimate = tokbin.build(tmp_path / "out", path, tiny, unit_size="20K", dry_run=True)
    assert not (tmp_path / "out").exists()
    stats = tokbin.build(tmp_path / "out", path, tiny, unit_size="20K").stats
    assert (estimate.n_files, estimate.n_units) == (1, stats.n_shards)
    assert (estimate.estimated_tokens, estimate.estimated_docs) == pytest.approx(
        (stats.n_items, 5000), rel=0.1
    )


def test_the_flags_of_tokbin_0_1(tmp_path, data, texts, tiny, cli):
    write_bytes(data / "sub/note.txt", b"a note\r\n")
    assert (
        cli("build", tmp_path / "a", "--from-jsonl", data, "--tokenizer", tiny, "--batch-docs", 8)[
            "exit_code"
        ]
        == 0
    )
    assert documents(tmp_path / "a") == expected_ids(tiny, texts[:120])
    cli("build", tmp_path / "b", "--from-txt", data, "--tokenizer", tiny)
    assert documents(tmp_path / "b") == expected_ids(tiny, ["a note\n"])
    assert tokbin.read_source(tmp_path / "b").id_of_doc(0) == "sub/note.txt"


def test_append_reads_the_same_fields_and_can_add_to_a_holdout(tmp_path, tiny):
    for name in "abc":
        write_bytes(
            tmp_path / name / "x.jsonl",
            b'{"text": "no", "body": "%s", "key": "k"}' % (name.encode() * ord(name)),
        )
    tokbin.build(tmp_path / "out", tmp_path / "a", tiny, field="body", id_field="key", valid=1e-9)
    tokbin.build(tmp_path / "out", tmp_path / "b", append=True)
    tokbin.build(tmp_path / "out", tmp_path / "c", append=True, split="valid")
    assert both_splits(tmp_path / "out") == (
        expected_ids(tiny, ["a" * 97, "b" * 98]),
        expected_ids(tiny, ["c" * 99]),
    )
    assert tokbin.read_source(tmp_path / "out").id_of_doc(1) == "k"


def test_append_refuses_a_copy_of_held_files_and_a_split_without_files(tmp_path, data, tiny):
    tokbin.build(tmp_path / "out", data, tiny)
    with fails(ResumeError, Code.CANNOT_APPEND, "copied"):
        tokbin.build(tmp_path / "out", shutil.copytree(data, tmp_path / "copy"), append=True)
    tokbin.Dataset(tmp_path).write("notes", ["a"], tiny)
    with fails(ResumeError, Code.CANNOT_APPEND, "not known which files"):
        tokbin.build(tmp_path / "notes", data, append=True)
