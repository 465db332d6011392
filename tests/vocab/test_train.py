"""Training from files: the folder that comes out, the checkpoint, samples and bad input."""

import json
import random
import re
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest
import tokenizers
from support import Stop, documents, expected_ids, fails, make_texts, upload, write_bytes, write_jsonl

import tokbin
from tokbin import ConfigError, DataError, IntegrityError, ResumeError, StorageError, train_tokenizer
from tokbin.cli import progress, run
from tokbin.errors import Code
from tokbin.format.plan import InputFile
from tokbin.format.settings import Settings
from tokbin.storage import LocalPath, locate
from tokbin.tokenizer.recognition.patterns import PATTERNS
from tokbin.vocab import counts_file
from tokbin.vocab.counting import CountJob
from tokbin.vocab.plan import CountPlan, parse_sample

N = 330
FLAKY = StorageError(Code.STORAGE_FAILED, "cannot use it", "the store answered 500", "try again")


def files(folder):
    return {entry.name: (locate(folder) / entry.name).read() for entry in locate(folder).walk()}


def stored_counts(checkpoint):
    total = Counter()
    for path in Path(checkpoint).glob("*/*.counts"):
        pieces, counts = counts_file.parse(path.read_bytes())
        total.update({pieces.at(index).decode(): int(count) for index, count in enumerate(counts)})
    return total


@pytest.fixture
def undisturbed(tmp_path, data):
    return files(train_tokenizer(tmp_path / "whole", data, N, workers=1).path)


@pytest.fixture
def begun(monkeypatch):
    """The numbers of the units that workers are given."""
    real, numbers = CountJob.run, []
    monkeypatch.setattr(CountJob, "run", lambda job, task: numbers.append(task.number) or real(job, task))
    return numbers


@pytest.mark.parametrize("family", PATTERNS)
def test_the_folder_loads_in_tokenizers_and_runs_on_the_kernel(tmp_path, data, texts, family):
    result = train_tokenizer(tmp_path / "tok", data, N, split_pattern=family, unit_size="8K")
    path = str(tmp_path / "tok/tokenizer.json")
    library = tokenizers.Tokenizer.from_file(path)
    assert sorted(library.get_vocab().values()) == list(range(N))
    pieces = (
        text[start:end] for text in texts for _, (start, end) in library.pre_tokenizer.pre_tokenize_str(text)
    )
    assert stored_counts(result.checkpoint) == Counter(pieces)
    assert result.n_text_bytes == len("".join(texts).encode())

    tokbin.build(tmp_path / "out", data, result.path, engine="native")
    ids = documents(tmp_path / "out")
    assert ids == expected_ids(path, texts) and ids[0][-1] == N - 1
    assert [library.decode(each) for each in ids] == texts


def test_a_pruned_folder_gives_visible_ids_and_no_other_library_loads_it(tmp_path, cli):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdeé", k=rng.randint(2, 9))) for _ in range(300)]
    texts = [" ".join(rng.choices(words, [1 / n for n in range(1, 301)], k=40)) for _ in range(100)]
    path, tok = write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "tok"
    result = cli("tokenizer", "train", tok, "--from", path, "--vocab-size", N, "--prune", 0.4)["result"]
    lines = [len((tok / name).read_bytes().splitlines()) for name in ("vocab.txt", "inter_vocab.txt")]
    assert lines == [N, result["n_internal"]] and result["n_internal"] > 0
    with pytest.raises(Exception, match=r"PrunedBPE|did not match"):
        tokenizers.Tokenizer.from_file(str(tok / "tokenizer.json"))

    tokbin.build(tmp_path / "out", path, tok, engine="native")
    ids = documents(tmp_path / "out")
    assert {number for each in ids for number in each[:-1]} >= set(range(256, N - 1))
    vocab = json.loads((tok / "tokenizer.json").read_bytes())["model"]["vocab"]
    spelling = {number: token for token, number in vocab.items()}
    decode = tokenizers.decoders.ByteLevel().decode
    assert [decode([spelling[number] for number in each[:-1]]) for each in ids] == texts

    train_tokenizer(tok, path, N, overwrite=True)
    assert not (tok / "vocab.txt").exists()


@pytest.mark.parametrize(
    ("specials", "roles"),
    [
        (["<pad>", "<s>", "</s>"], {"bos_token": "<s>", "eos_token": "</s>"}),
        (["<s>", "<stop>", "<pad>"], {"bos_token": "<s>", "eos_token": "<stop>"}),
        ([], {}),
    ],
)
def test_special_tokens_come_last_and_are_given_roles(tmp_path, data, specials, roles):
    size = 256 + len(specials)
    written = files(train_tokenizer(tmp_path / "tok", data, size, special_tokens=specials).path)
    added = json.loads(written["tokenizer.json"])["added_tokens"]
    assert [(entry["id"], entry["content"]) for entry in added] == list(enumerate(specials, 256))
    config = json.loads(written["tokenizer_config.json"])
    assert {key: value for key, value in config.items() if key.endswith("_token")} == roles


def test_workers_units_and_storage_change_no_byte(anywhere, data, undisturbed):
    inputs = upload(data, f"{anywhere}/data")
    train_tokenizer(f"{anywhere}/tok", inputs, N, workers=3, unit_size="16K")
    assert files(f"{anywhere}/tok") == undisturbed


def test_no_unit_is_counted_twice_by_a_retry_or_by_a_worker_thought_dead(
    tmp_path, data, undisturbed, monkeypatch
):
    real, attempts, retried = CountJob.run, Counter(), threading.Event()

    def flaky(job, task):
        attempts[task.number] += 1
        is_first = attempts[task.number] == 1
        for report in real(job, task):
            if is_first and task.number == 0:
                retried.wait()
            elif task.number == 0:
                retried.set()
            elif is_first and (report.committed if task.number % 2 else report.n_records):
                raise FLAKY
            yield report

    monkeypatch.setattr(CountJob, "run", flaky)
    train_tokenizer(tmp_path / "tok", data, N, workers=1, unit_size="8K", stall_seconds=0.5)
    assert files(tmp_path / "tok") == undisturbed and min(attempts.values()) >= 2
    assert stored_counts(tmp_path / "tok.checkpoint") == stored_counts(tmp_path / "whole.checkpoint")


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


def test_nothing_is_overwritten_unasked(tmp_path, data, undisturbed):
    with fails(ConfigError, Code.TARGET_EXISTS, "--overwrite"):
        train_tokenizer(tmp_path / "whole", data, 300)
    for path, why in ((data, "a.jsonl"), (data / "a.jsonl", "is a file")):
        with fails(ConfigError, Code.TARGET_EXISTS, why):
            train_tokenizer(path, data, N, overwrite=True)
    assert files(tmp_path / "whole") == undisturbed
    write_bytes(tmp_path / "mine/training.json", b'{"lr": 1}')
    with fails(ConfigError, Code.TARGET_EXISTS, "training.json", "--overwrite"):
        train_tokenizer(tmp_path / "mine", data, N)


@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_write_leaves_no_tokenizer(tmp_path, data, undisturbed, monkeypatch, exists):
    def write(path, content):
        if path.name == "tokenizer.json":
            raise FLAKY
        real(path, content)

    real, out = LocalPath.write, tmp_path / "parent/tok"
    (out if exists else out.parent).mkdir(parents=True)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(LocalPath, "write", write)
        train_tokenizer(out, data, N, checkpoint=tmp_path / "whole.checkpoint")
    assert list(out.parent.iterdir()) == [out] * exists and not (out / "tokenizer.json").exists()
    assert files(train_tokenizer(out, data, N).path) == undisturbed


def test_its_own_files_are_no_input(data, undisturbed):
    train_tokenizer(data / "tok", data, 300)
    result = train_tokenizer(data / "tok", data, N, overwrite=True)
    assert result.executor is None and files(result.path) == undisturbed


@pytest.mark.parametrize(("name", "unit_size"), [("a.jsonl", None), ("a.jsonl", "1K"), ("a.jsonl.gz", None)])
def test_a_sample_is_spread_over_the_input_and_the_same_each_time(tmp_path, name, unit_size):
    words = ["first", "second", "third", "fourth"]
    path = write_jsonl(tmp_path / name, [word for word in words for _ in range(1000)])
    options = {"sample": 0.1, "unit_size": unit_size}
    one, three = (train_tokenizer(tmp_path / str(n), path, 260, workers=n, **options) for n in (1, 3))
    counts = stored_counts(one.checkpoint)
    assert counts == stored_counts(three.checkpoint)
    assert all(70 <= counts[word] <= 130 for word in words) and 380 <= counts.total() <= 420


def test_a_sample_of_a_large_input_reads_little_more_than_itself():
    listed = [InputFile(0, f"{n}.jsonl.gz", (1 + n % 2) << 28, "1") for n in range(4000)]
    plan = CountPlan.of(["/data"], listed, Settings(), "gpt2", parse_sample("150G"))
    assert 150 << 30 <= plan.n_bytes_read < 180 << 30
    assert len({unit.first_file // 100 for unit in plan.units}) == 40
    assert 0.4 < sum(unit.first_file % 2 for unit in plan.units) / len(plan.units) < 0.6
    assert CountPlan.of(["/data"], listed, Settings(), "gpt2", parse_sample("1")).sample is None


def test_bad_records_are_judged_as_in_a_build(tmp_path, tiny):
    lines = [json.dumps({"text": text}).encode() for text in make_texts(1200, longest=5)]
    lines[700:730] = [b"{broken"] * 30
    path = write_bytes(tmp_path / "a.jsonl", b"\n".join(lines))
    with fails(DataError, Code.TOO_MANY_SKIPPED, "30 of the 1,200", "line 701"):
        train_tokenizer(tmp_path / "tok", path, 300, unit_size="8K")
    options = {"unit_size": "8K", "max_skipped": 0.1}
    with fails(tokbin.TokbinError, Code.STRICT):
        train_tokenizer(tmp_path / "tok", path, 300, strict=True, **options)
    results = (
        train_tokenizer(tmp_path / "tok", (), 300),
        tokbin.build(tmp_path / "out", path, tiny, **options),
    )
    ours, theirs = ([issue for issue in each.issues if issue.level == "warning"] for each in results)
    assert ours == theirs and len(ours) == 1
    with fails(DataError, Code.NO_USABLE_RECORD, "--field"):
        train_tokenizer(tmp_path / "other", path, 300, field="body")


def test_a_bad_record_in_a_sample_is_named_from_where_reading_began(tmp_path):
    lines = [b'{"text": "abc"}\n'] * 3000 + [b'{"text": "abc"}\n', b'{"text": 12345}\n'] * 1500
    path = write_bytes(tmp_path / "a.jsonl", b"".join(lines))
    result = train_tokenizer(tmp_path / "tok", path, 258, sample=0.1, unit_size=640, max_skipped=1)
    [message] = [issue.message for issue in result.issues if issue.code == Code.RECORDS_SKIPPED]
    line, start = (
        int(word.replace(",", ""))
        for word in re.findall(r"line (\d+) \(counted from byte ([\d,]+)\)", message)[0]
    )
    assert path.read_bytes()[start:].splitlines()[line - 1] == b'{"text": 12345}'


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"special_tokens": ["<a>=999"]}, "without ids"),
        ({"special_tokens": {"<a>": 3}}, "without ids"),
        ({"vocab_size": 256}, "from 257 (256 bytes and 1 special)"),
        ({"special_tokens": ["<a>", "<a>"]}, "given once"),
        ({"special_tokens": "a"}, "--special"),
        ({"special_tokens": [None]}, "--special"),
        ({"split_pattern": r"\w+"}, "cl100k"),
        ({"sample": "much"}, "--sample"),
        ({"sample": 0}, "--sample"),
        ({"sample": 1.5}, "--sample"),
        ({"valid": 0.1}, "a setting"),
        ({"checkpoint": "tok/counts"}, "outside"),
    ],
)
def test_bad_arguments(tmp_path, data, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    with fails(ConfigError, Code.BAD_ARGUMENT, words):
        train_tokenizer("tok", data, **{"vocab_size": N} | options)
    assert not Path("tok").exists()


def test_text_that_does_not_fit_the_vocabulary_asked_for(tmp_path, data):
    with fails(ConfigError, Code.BAD_SPECIAL_TOKEN, "'Ġthe'", "<|name|>"):
        train_tokenizer(tmp_path / "tok", data, N, special_tokens="Ġthe")
    with fails(DataError, Code.TOO_LITTLE_TEXT, "32,768 tokens"):
        train_tokenizer(tmp_path / "tok", data, 32768)
    path = write_jsonl(tmp_path / "a.jsonl", ["=" * 16384] * 20 + make_texts(20))
    with fails(DataError, Code.CANNOT_PRUNE, "8,192 bytes"):
        train_tokenizer(tmp_path / "other", path, 290, min_exposure=1)


def test_the_command_takes_input_flags_and_logs_each_stage(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 1e-9)
    path = write_bytes(tmp_path / "a.md", "café au lait\n\nthé".encode("cp1252"))
    flags = r"--format text --separator \n\n --encoding cp1252 --vocab-size 262 --special <a> --special <b>"
    assert run(["tokenizer", "train", str(tmp_path / "tok"), "--from", str(path), *flags.split()]) == 0
    printed = capsys.readouterr()
    assert "100% of 4 merges" in printed.err and "EOS is '<a>'" in printed.err and "262 tokens" in printed.out
    assert stored_counts(tmp_path / "tok.checkpoint") == {"café": 1, " au": 1, " lait": 1, "thé": 1}


# Last, since the tests after it would take its Ray.
def test_ray_changes_no_byte(tmp_path, data, undisturbed, local_ray):
    assert train_tokenizer(tmp_path / "tok", data, N, unit_size="8K").executor == "ray"
    assert files(tmp_path / "tok") == undisturbed
