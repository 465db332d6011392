import json
import re
import threading
from collections import Counter

from support import fails, make_texts, write_bytes, write_jsonl

import tokbin
from tests.vocab.trainings import FLAKY, N, files, stored_counts
from tokbin import DataError, train_tokenizer
from tokbin.errors import Code
from tokbin.vocab import counting
from tokbin.vocab.counting import CountWorker


def test_no_unit_is_counted_twice_by_a_retry_or_by_a_worker_thought_dead(
    tmp_path, data, undisturbed, monkeypatch
):
    real, attempts, retried = CountWorker.run, Counter(), threading.Event()

    def flaky(job, task):
        attempts[task.number] += 1
        is_first = attempts[task.number] == 1
        for report in real(job, task):
            if is_first and task.number == 0:
                retried.wait()
            elif task.number == 0:
                retried.set()
            elif is_first and (report.committed if task.number % 2 else report.tally.n_records):
                raise FLAKY
            yield report

    monkeypatch.setattr(CountWorker, "run", flaky)
    train_tokenizer(tmp_path / "tok", data, N, workers=1, unit_size="8K", stall_seconds=0.5)
    assert files(tmp_path / "tok") == undisturbed and min(attempts.values()) >= 2
    assert stored_counts(tmp_path / "tok.checkpoint") == stored_counts(tmp_path / "whole.checkpoint")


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


def test_too_many_bytes_of_distinct_pieces_are_refused_and_the_fix_works(tmp_path, monkeypatch):
    path = write_jsonl(tmp_path / "a.jsonl", [f"{number:03}" for number in range(200)])
    monkeypatch.setattr(counting, "MOST_BYTES", 200 * 4)  # the kernel keeps a cell between two pieces
    assert train_tokenizer(tmp_path / "fits", path, 260).n_pieces == 200
    monkeypatch.setattr(counting, "MOST_BYTES", 200 * 4 - 1)
    with fails(DataError, Code.TOO_MANY_PIECES, "200 distinct pieces", "--sample and --overwrite"):
        train_tokenizer(tmp_path / "tok", path, 260)
    assert train_tokenizer(tmp_path / "tok", path, 260, sample=0.5, overwrite=True).n_pieces < 200
