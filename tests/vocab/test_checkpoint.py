import shutil

import pytest
from support import Stop, fails, make_texts, write_jsonl

import tokbin
from tests.vocab.trainings import N, files, stored_counts
from tokbin import IntegrityError, ResumeError, train_tokenizer
from tokbin.errors import Code
from tokbin.vocab.counting import CountWorker


@pytest.fixture
def begun(monkeypatch):
    """The numbers of the units that workers are given."""
    real, numbers = CountWorker.run, []
    monkeypatch.setattr(CountWorker, "run", lambda job, task: numbers.append(task.number) or real(job, task))
    return numbers


@pytest.mark.parametrize("stage", ["working", "merging"])
def test_a_stopped_run_leaves_no_folder_and_resumes(tmp_path, data, undisturbed, begun, stage):
    def stop(event):
        if (
            isinstance(event, tokbin.Progress)
            and event.stage == stage
            and event.done_bytes > event.total_bytes / 2
        ):
            raise Stop

    with pytest.raises(Stop):
        train_tokenizer(tmp_path / "tok", data, N, workers=1, unit_size="4K", observer=stop)
    done = {int(path.name[:5]) for path in tmp_path.glob("tok.checkpoint/*/0*.json")}
    assert done and not (tmp_path / "tok").exists()
    begun.clear()
    train_tokenizer(tmp_path / "tok", data, N, unit_size="4K")
    assert files(tmp_path / "tok") == undisturbed
    assert not done.intersection(begun) and bool(begun) == (stage == "working")


def test_a_checkpoint_trains_another_size_without_its_inputs(tmp_path, data, undisturbed, cli):
    checkpoint = train_tokenizer(tmp_path / "small", data, 280, unit_size="8K").checkpoint
    shutil.rmtree(data)
    result = cli("tokenizer", "train", tmp_path / "tok", "--checkpoint", checkpoint, "--vocab-size", N)[
        "result"
    ]
    assert result["executor"] is None and files(tmp_path / "tok") == undisturbed
    with fails(ResumeError, Code.OTHER_COUNTS, "--split-pattern is gpt2, not cl100k"):
        train_tokenizer(
            tmp_path / "other", (), N, checkpoint=checkpoint, split_pattern="gpt2", overwrite=True
        )
    with fails(ResumeError, Code.NOTHING_TO_RESUME, "--from"):
        train_tokenizer(tmp_path / "other", (), N)


def test_changed_inputs_are_refused_or_else_alone_counted_again(tmp_path, data, begun):
    options = {"checkpoint": tmp_path / "counts", "unit_size": "4K"}
    train_tokenizer(tmp_path / "first", data, N, **options)
    with fails(ResumeError, Code.OTHER_COUNTS, "--field is 'body'", "--sample is 4,096 bytes"):
        train_tokenizer(tmp_path / "tok", data, N, field="body", sample="4K", **options)
    write_jsonl(data / "b.jsonl.gz", make_texts(60, seed=1))
    with fails(ResumeError, Code.OTHER_COUNTS, "b.jsonl.gz has changed"):
        train_tokenizer(tmp_path / "tok", data, N, **options)
    begun.clear()
    train_tokenizer(tmp_path / "tok", data, N, overwrite=True, **options)
    assert 1 <= len(begun) <= 2
    fresh = train_tokenizer(tmp_path / "fresh", data, N)
    assert stored_counts(tmp_path / "counts") == stored_counts(fresh.checkpoint)
    assert files(tmp_path / "tok") == files(fresh.path)


def test_a_damaged_checkpoint_is_named_and_its_fix_works(tmp_path, data, undisturbed):
    for pattern in ("*/*.counts", "*/plan.json"):
        [path] = (tmp_path / "whole.checkpoint").glob(pattern)
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
        with fails(IntegrityError, Code.DAMAGED_FILE, path, "SHA-256", "delete"):
            train_tokenizer(tmp_path / "whole", data, N, overwrite=True)
        path.unlink()
        assert files(train_tokenizer(tmp_path / "whole", data, N, overwrite=True).path) == undisturbed
