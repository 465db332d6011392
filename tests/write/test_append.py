import shutil

import pytest
from support import (
    both_splits,
    documents,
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
    write_jsonl(data / "0.jsonl", more + texts[20:40:7])
    (tmp_path / "link").symlink_to(data)
    stop_partway(out, tmp_path / "link", append=True, unit_size="4K")
    assert tokbin.build(out, resume=True).stats.n_docs == 203
    assert both_splits(out) == tuple(
        expected_ids(tiny, part) for part in parted(texts + more + texts[20:40:7], 0.1)
    )
    (tmp_path / "alias.jsonl").symlink_to(data / "a.jsonl")
    assert not tokbin.build(out, tmp_path / "alias.jsonl", append=True).changed


@pytest.mark.parametrize("valid", [None, 0.3])
def test_append_passes_over_copied_and_converted_files(tmp_path, data, texts, tiny, valid):
    tokbin.build(out := tmp_path / "out", data, tiny, valid=valid, unit_size="4K", shard_size="1K")
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copy)
    write_bytes(copy / "packed.jsonl.gz", (copy / "a.jsonl").read_bytes())
    (copy / "a.jsonl").unlink()
    (data / "a.jsonl").touch()
    for inputs in (data, copy):
        assert not tokbin.build(out, inputs, append=True, strict=True).changed
    write_jsonl(copy / "new.jsonl", [texts[0], "new", "newer"])
    result = tokbin.build(out, copy, append=True, strict=True)
    assert result.stats.n_docs == 3 and Code.ALREADY_HELD in [issue.code for issue in result.issues]
    assert len({path.stat().st_ino for path in out.glob("*/tokenizer/tokenizer.json")}) == 1


def test_append_knows_files_of_one_document(tmp_path, texts, tiny):
    for folder, count in (("old", 20), ("new", 25)):
        for number in range(count):
            write_bytes(tmp_path / folder / f"{number}.txt", texts[number].encode())
    tokbin.build(out := tmp_path / "out", tmp_path / "old", tiny, keep_crlf=True)
    assert tokbin.build(out, tmp_path / "new", append=True).stats.n_docs == 5
    with fails(ResumeError, Code.CANNOT_APPEND, "joined.jsonl opens with"):
        tokbin.build(out, write_jsonl(tmp_path / "joined.jsonl", texts), append=True)
    tokbin.build(tmp_path / "joined", tmp_path / "joined.jsonl", tiny, keep_crlf=True)
    with fails(ResumeError, Code.CANNOT_APPEND, "0.txt and other files"):
        tokbin.build(tmp_path / "joined", tmp_path / "new", append=True)


@pytest.mark.parametrize(("name", "named"), [("a.jsonl", "has changed"), ("z.jsonl.gz", "opens with")])
@pytest.mark.parametrize("kept", [2, 30])
def test_append_refuses_a_file_that_is_held_in_part(tmp_path, texts, tiny, name, named, kept):
    tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", texts[:kept]), tiny)
    with fails(ResumeError, Code.CANNOT_APPEND, f"{name} {named}") as caught:
        tokbin.build(tmp_path / "out", write_jsonl(tmp_path / name, texts[:31]), append=True)
    assert "--overwrite" not in str(caught.value)


@pytest.mark.parametrize("alone", [False, True])
def test_the_loser_of_two_appends_runs_again_and_keeps_its_shards(tmp_path, data, texts, tiny, alone):
    tokbin.build(out := tmp_path / "out", write_jsonl(tmp_path / "first.jsonl", ["first"]), tiny)
    rivals = [write_jsonl(tmp_path / "rival.jsonl", ["rival"])]

    def overtake(event):
        if isinstance(event, tokbin.Progress) and event.done_bytes and rivals:
            tokbin.build(out, rivals.pop(), append=True)

    with fails(ResumeError, Code.PUBLISH_CONFLICT, "same command again"):
        tokbin.build(out, data, append=True, observer=overtake)
    again = tokbin.build(out, resume=True) if alone else tokbin.build(out, data, append=True)
    assert again.changed and again.executor is None
    assert documents(out) == expected_ids(tiny, ["first", "rival", *texts])


def test_the_advice_for_a_broken_file_works_for_an_append(tmp_path, texts, tiny):
    tokbin.build(out := tmp_path / "out", write_jsonl(tmp_path / "first.jsonl", ["first"]), tiny)
    inputs = [write_jsonl(tmp_path / "a.jsonl.gz", texts[:50]), write_jsonl(tmp_path / "b.jsonl", texts[50:])]
    inputs[0].write_bytes(inputs[0].read_bytes()[:100])
    with fails(tokbin.DataError, Code.TRUNCATED_INPUT) as caught:
        tokbin.build(out, inputs, append=True, workers=1, unit_size="8K")
    assert "--overwrite" not in str(caught.value)
    write_jsonl(inputs[0], texts[:50])
    tokbin.build(out, inputs, append=True, unit_size="8K")
    assert documents(out) == expected_ids(tiny, ["first", *texts])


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


def test_append_refuses_a_split_without_files(tmp_path, data, tiny):
    tokbin.Dataset(tmp_path).write("notes", ["a"], tiny)
    with fails(ResumeError, Code.CANNOT_APPEND, "not known which files"):
        tokbin.build(tmp_path / "notes", data, append=True)
