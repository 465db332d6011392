import json
import shutil
from pathlib import Path

import pytest
from support import documents, expected_ids, fails, flip_a_bit, shard_hashes, stop_partway, write_jsonl

import tokbin
from tests.native.test_words import word_piece
from tokbin import CompatibilityError, DataError, FormatError, ResumeError
from tokbin.errors import Code

SMALL = {"unit_size": "8K", "shard_size": "4K"}


def identities(folder, pattern):
    return {path: path.stat().st_ino for path in folder.glob(f"*/{pattern}") if not path.name.startswith(".")}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def stopped(out, data, tiny):
    stop_partway(out, data, tiny, **SMALL)
    return out


@pytest.fixture
def undisturbed(tmp_path, data, tiny):
    tokbin.build(tmp_path / "whole", data, tiny, **SMALL)
    return shard_hashes(tmp_path / "whole")


def test_an_unfinished_source_is_not_readable(stopped):
    with fails(FormatError, Code.UNFINISHED_SOURCE, "--resume"):
        tokbin.read_source(stopped)


def test_resume_alone_needs_neither_arguments_nor_the_tokenizer_file(
    tmp_path, anywhere, data, tiny, undisturbed
):
    copy = shutil.copy(tiny, tmp_path / "copy.json")
    stop_partway(anywhere, data, copy, **SMALL)
    Path(copy).unlink()
    assert Code.RESUMED in [issue.code for issue in tokbin.build(anywhere, resume=True).issues]
    assert shard_hashes(anywhere) == undisturbed


def test_word_piece_that_was_begun_on_the_library_is_resumed_on_it(tmp_path, out, data):
    (bert := tmp_path / "bert.json").write_text(json.dumps(word_piece()))
    stop_partway(out, data, bert, engine="tokenizers", **SMALL)  # as 0.2.0 had to
    assert tokbin.build(out, data, bert, **SMALL).engine.startswith("tokenizers")
    assert tokbin.build(tmp_path / "whole", data, bert, **SMALL).engine.startswith("native")
    assert documents(out) == documents(tmp_path / "whole")


@pytest.mark.parametrize("harm", ["short tokens", "no ends", "no manifest", "bad manifest", "bad plan"])
def test_a_damaged_shard_is_made_again(stopped, data, tiny, undisturbed, harm):
    pattern = {"tokens": "*-00.bin", "ends": "*-00.ends", "manifest": "*-00.json", "plan": "plan.json"}
    path = min(stopped.glob(f"*/{pattern[harm.split()[1]]}"))
    path.unlink() if harm.startswith("no") else path.write_bytes(path.read_bytes()[:-4])
    tokbin.build(stopped, data, tiny, **SMALL)
    assert shard_hashes(stopped) == undisturbed


@pytest.mark.parametrize("again", [{}, {"overwrite": True}, {"resume": True}])
def test_a_finished_source_is_left_alone(out, data, tiny, again):
    first = tokbin.build(out, data, tiny, **SMALL)
    before = identities(out, "*"), (out / "meta.json").stat().st_ino
    second = tokbin.build(out, data, tiny, **SMALL, **again)
    assert (first.changed, second.changed, second.stats) == (True, False, first.stats)
    shutil.rmtree(data)
    assert not tokbin.build(out, resume=True).changed
    assert (identities(out, "*"), (out / "meta.json").stat().st_ino) == before


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda data: write_jsonl(data / "a.jsonl", ["other"]), "a.jsonl has changed"),
        (lambda data: (data / "b.jsonl.gz").unlink(), "b.jsonl.gz is gone"),
        (lambda data: write_jsonl(data / "z.jsonl", ["more"]), "z.jsonl is new"),
    ],
)
def test_a_changed_input_is_named_and_refused(stopped, data, tiny, change, named, alone):
    change(data)
    with fails(ResumeError, Code.BUILD_CHANGED, named):
        tokbin.build(stopped, resume=True) if alone else tokbin.build(stopped, data, tiny, **SMALL)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"shard_size": 100}, "--shard-size is 100, not 4096"),
        ({"unit_size": 999}, "--unit-size is 999, not 8192"),
        ({"field": "id"}, "--field is 'id', not 'text'"),
        ({"bos": True}, "the BOS id is 1, not None"),
        ({"engine": "tokenizers"}, "the engine is tokenizers"),
    ],
)
def test_a_changed_setting_is_named_and_refused(stopped, data, tiny, setting, named, alone):
    with fails(ResumeError, Code.BUILD_CHANGED, named):
        tokbin.build(stopped, resume=True, **setting) if alone else tokbin.build(
            stopped, data, tiny, **SMALL | setting
        )


def test_a_changed_tokenizer_is_refused_but_a_respelt_one_is_not(
    tmp_path, stopped, data, tiny, gpt2, undisturbed
):
    with fails(ResumeError, Code.BUILD_CHANGED, "the tokenizer is"):
        tokbin.build(stopped, data, gpt2, **SMALL)
    (tmp_path / "respelt.json").write_text(json.dumps(json.loads(Path(tiny).read_text())))
    tokbin.build(stopped, data, tmp_path / "respelt.json", **SMALL)
    assert shard_hashes(stopped) == undisturbed


def test_mending_one_bad_file_keeps_the_shards_of_the_others(tmp_path, out, texts, tiny):
    inputs = [write_jsonl(tmp_path / "a.jsonl.gz", texts[:50]), write_jsonl(tmp_path / "b.jsonl", texts[50:])]
    whole = inputs[0].read_bytes()
    inputs[0].write_bytes(whole[:100])
    with fails(DataError, Code.TRUNCATED_INPUT, "--overwrite"):
        tokbin.build(out, inputs, tiny, workers=1, **SMALL)
    before = set(identities(out, "*.bin").values())
    inputs[0].write_bytes(whole)
    result = tokbin.build(out, inputs, tiny, overwrite=True, **SMALL)
    assert len(before & {path.stat().st_ino for path in (out / result.build).glob("*.bin")}) > 5
    tokbin.build(tmp_path / "whole", inputs, tiny, **SMALL)
    assert shard_hashes(out) == shard_hashes(tmp_path / "whole")


def test_overwrite_keeps_the_old_data_readable_until_the_new_is_whole(tmp_path, out, data, texts, tiny):
    tokbin.build(out, write_jsonl(tmp_path / "old.jsonl", ["old"]), tiny)
    reader = tokbin.read_source(out)
    with fails(ResumeError, Code.SOURCE_EXISTS, "old.jsonl is gone", "--overwrite"):
        tokbin.build(out, data, tiny)
    stop_partway(out, data, tiny, overwrite=True, **SMALL)
    assert documents(out) == expected_ids(tiny, ["old"])
    tokbin.build(out, resume=True)
    assert documents(out) == expected_ids(tiny, texts)
    assert [reader.doc(0).tolist()] == expected_ids(tiny, ["old"])


def test_a_second_split_must_share_the_tokenizer(tmp_path, out, data, texts, tiny):
    tokbin.build(out, data, tiny)
    held_out = write_jsonl(tmp_path / "valid.jsonl", ["held out"])
    with fails(CompatibilityError, Code.SOURCE_EXISTS, "the EOS id is None"):
        tokbin.build(out, held_out, tiny, split="valid", eos=False)
    tokbin.build(out, held_out, tiny, split="valid")
    assert documents(out) + documents(out, "valid") == expected_ids(tiny, [*texts, "held out"])


def test_of_two_racing_builds_only_one_publishes(tmp_path, anywhere, data, tiny):
    rival = write_jsonl(tmp_path / "rival.jsonl", ["rival"])
    done = []

    def overtake(event):
        if isinstance(event, tokbin.Progress) and not done:
            done.append(tokbin.build(anywhere, rival, tiny))

    with fails(ResumeError, Code.PUBLISH_CONFLICT):
        tokbin.build(anywhere, data, tiny, observer=overtake)
    assert tokbin.build(anywhere, rival, tiny).build == done[0].build


def test_a_file_lost_before_publishing_is_noticed(out, data, tiny):
    def remove_one(event):
        if isinstance(event, tokbin.Progress) and event.done_bytes == event.total_bytes:
            min(out.glob("*/*.bin")).unlink()

    with fails(ResumeError, Code.PUBLISH_CONFLICT, ".bin"):
        tokbin.build(out, data, tiny, observer=remove_one, **SMALL)
    assert not (out / "meta.json").exists()


def test_nothing_to_resume(out):
    with fails(ResumeError, Code.NOTHING_TO_RESUME, out):
        tokbin.build(out, resume=True)


def test_resume_alone_takes_the_build_that_ran_last_and_its_max_skipped(tmp_path, out, texts, tiny):
    one, two = (write_jsonl(tmp_path / name, texts * 4) for name in ("one.jsonl", "two.jsonl"))
    one.write_bytes(one.read_bytes() + b"broken\n" * 100)
    for path in (one, two, one):
        stop_partway(out, path, tiny, overwrite=True, max_skipped=0.5, share=0.2, **SMALL)
    assert tokbin.build(out, resume=True).stats.n_skipped == 100


def test_a_source_with_a_lost_shard_is_not_called_up_to_date(out, data, tiny):
    tokbin.build(out, data, tiny)
    (lost := min(out.glob("*/*.bin"))).unlink()
    with fails(tokbin.IntegrityError, Code.DAMAGED_FILE, lost):
        tokbin.build(out, data, tiny)


def test_a_glob_resumes_from_a_folder_with_brackets(tmp_path, out, texts, tiny, monkeypatch):
    monkeypatch.chdir(write_jsonl(tmp_path / "r[1]/a.jsonl", texts).parent)
    stop_partway(out, "*.jsonl", tiny, **SMALL)
    assert tokbin.build(out, resume=True).stats.n_docs == len(texts)


def copied(data):
    return shutil.copytree(data, data.with_name("moved"), copy_function=shutil.copy)


def test_a_stopped_build_goes_on_from_where_its_files_now_are(stopped, data, undisturbed):
    moved, before = copied(data), set(identities(stopped, "*.bin").values())
    shutil.rmtree(data)
    result = tokbin.build(stopped, moved, resume=True)
    kept = before & {path.stat().st_ino for path in (stopped / result.build).glob("*.bin")}
    assert len(kept) >= len(before) - 1 > 2
    assert shard_hashes(stopped) == undisturbed
    assert Path(tokbin.read_source(stopped).origin(0).file).exists()


def test_an_edit_of_the_same_size_is_not_joined_with_old_shards(tmp_path, out, data, tiny):
    stop_partway(out, data, tiny, share=0.95, **SMALL)
    (data / "a.jsonl").write_bytes((data / "a.jsonl").read_bytes().replace(b"the", b"THE"))
    for target in (out, tmp_path / "whole"):
        tokbin.build(target, data, tiny, **SMALL)
    assert shard_hashes(out) == shard_hashes(tmp_path / "whole")


def test_a_finished_source_knows_touched_inputs_from_edited_ones(out, data, tiny):
    tokbin.build(out, data, tiny, **SMALL)
    moved = copied(data)
    assert not tokbin.build(out, moved, tiny, **SMALL).changed
    head, _, tail = (moved / "a.jsonl").read_bytes().rpartition(b"the")
    (moved / "a.jsonl").write_bytes(head + b"THE" + tail)
    with fails(ResumeError, Code.SOURCE_EXISTS):
        tokbin.build(out, moved, tiny, **SMALL)


@pytest.mark.parametrize("pattern", ["*.bin", "plan.json", "00000-00.json", "tokenizer/tokenizer.json"])
def test_overwrite_replaces_a_damaged_source(out, data, tiny, pattern):
    tokbin.build(out, data, tiny)
    flip_a_bit(min(out.glob(f"*/{pattern}")))
    assert tokbin.build(out, data, tiny, overwrite=True).changed
    assert tokbin.verify_source(out).ok


def test_a_first_build_without_a_document_leaves_only_what_was_there(out, data, tiny):
    (out / "mine").mkdir(parents=True)
    for target in (out, out / "new/source"):
        with pytest.raises(DataError):
            tokbin.build(target, data, tiny, field="absent")
    assert list(out.rglob("*")) == [out / "mine"]
