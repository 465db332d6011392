import shutil

import pytest
from support import (
    both_splits,
    expected_ids,
    fails,
    make_texts,
    parted,
    stop_partway,
    write_bytes,
    write_jsonl,
)

import tokbin
from tokbin import CompatibilityError, ResumeError
from tokbin.errors import Code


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
