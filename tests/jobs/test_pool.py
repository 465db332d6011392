"""The pool's decisions, on real threads with faults put into the real worker."""

import os
import threading
import time
from collections import Counter

import pytest
from fault_proxy import FaultProxy
from support import fails, shard_hashes, wait_until

import tokbin
from tokbin import DataError, ExecutionError, StorageError
from tokbin.errors import Code
from tokbin.jobs import pool, schedule
from tokbin.jobs.execution import ThreadExecutor
from tokbin.write.worker import BuildWorker

SMALL = {"unit_size": "4K", "shard_size": "1K", "executor": "threads"}
FLAKY = StorageError(Code.STORAGE_FAILED, "cannot use it", "the store answered 500", "try again")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", (0.001,) * 3)


@pytest.fixture
def undisturbed(tmp_path, data, tiny):
    tokbin.build(tmp_path / "whole", data, tiny, **SMALL)
    return shard_hashes(tmp_path / "whole")


@pytest.fixture
def meddle(monkeypatch):
    """Calls hook(task, report) before each report is passed on. Gives the tasks that were begun."""

    def install(hook):
        real, begun = BuildWorker.run, []

        def run(self, task):
            begun.append(task)
            for report in real(self, task):
                hook(task, report)
                yield report

        monkeypatch.setattr(BuildWorker, "run", run)
        return begun

    return install


def test_a_retry_goes_on_from_the_last_manifest(tmp_path, data, tiny, undisturbed, meddle):
    def fail_each_second_shard(task, report):
        if report.committed and report.committed.manifest.shard.endswith(f"-{task.shard_number + 1:02d}"):
            raise FLAKY

    begun = meddle(fail_each_second_shard)
    tokbin.build(tmp_path / "out", data, tiny, **SMALL)
    assert shard_hashes(tmp_path / "out") == undisturbed
    starts = Counter((task.number, task.shard_number) for task in begun)
    assert max(starts.values()) == 1 and max(number for _, number in starts) >= 2


def test_a_unit_that_keeps_failing_is_named_and_the_others_finish(tmp_path, data, tiny, undisturbed, meddle):
    broken = {2}

    def fail(task, _):
        if task.number in broken:
            raise FLAKY

    begun = meddle(fail)
    with fails(ExecutionError, Code.UNITS_FAILED, "unit 2 (", "a.jsonl", "4 times", "answered 500"):
        tokbin.build(tmp_path / "out", data, tiny, **SMALL)
    assert [task.number for task in begun].count(2) == 4 and not (tmp_path / "out/meta.json").exists()
    broken.clear(), begun.clear()
    tokbin.build(tmp_path / "out", data, tiny, **SMALL)
    assert {task.number for task in begun} <= {2} and shard_hashes(tmp_path / "out") == undisturbed


@pytest.mark.parametrize(
    ("error", "most_tries"), [(DataError(Code.TOO_MANY_SKIPPED, "a", "b", "c"), 1), (FLAKY, 12)]
)
def test_a_data_error_or_an_outage_ends_the_build_soon(
    tmp_path, data, tiny, meddle, monkeypatch, error, most_tries
):
    def fail(*_):
        raise error

    monkeypatch.setattr(schedule, "FAILED_UNITS_THAT_MEAN_AN_OUTAGE", 3)
    begun = meddle(fail)
    with pytest.raises((DataError, ExecutionError)):
        tokbin.build(tmp_path / "out", data, tiny, workers=1, **SMALL)
    assert len(begun) == most_tries


def test_a_silent_worker_is_given_up_and_may_write_on(tmp_path, data, tiny, undisturbed, meddle):
    stuck, published = [], threading.Event()

    def hang_once(task, report):
        if task.number == 1 and not stuck:
            stuck.append(threading.current_thread())
            published.wait()

    meddle(hang_once)
    result = tokbin.build(tmp_path / "out", data, tiny, workers=1, stall_seconds=1, **SMALL)
    published.set()
    wait_until(lambda: not stuck[0].is_alive())
    assert any("no progress for 1 s" in issue.message for issue in result.issues)
    assert shard_hashes(tmp_path / "out") == undisturbed


def test_workers_go_as_the_tail_drains(tmp_path, data, tiny, meddle, monkeypatch):
    stopped, real = [], ThreadExecutor.stop_worker
    monkeypatch.setattr(pool, "REVIEW_SECONDS", 0.01)
    monkeypatch.setattr(
        ThreadExecutor,
        "stop_worker",
        lambda executor, worker: (stopped.append(worker), real(executor, worker)),
    )
    meddle(lambda task, _: task.number == 1 and wait_until(lambda: len(stopped) >= 3, 20))
    assert tokbin.build(tmp_path / "out", data, tiny, workers=4, **SMALL).stats.n_docs == 300


def test_two_drivers_of_one_build_both_end_well(anywhere, data, tiny, undisturbed):
    tokbin.storage.concurrently(
        lambda workers: tokbin.build(anywhere, data, tiny, workers=workers, **SMALL), [1, 4]
    )
    assert shard_hashes(anywhere) == undisturbed and tokbin.verify_source(anywhere).ok


def test_one_sick_worker_does_not_fail_the_build(tmp_path, data, tiny, undisturbed, monkeypatch):
    real, workers = BuildWorker.run, []

    def run(self, task):
        workers.append(self)
        if self is workers[0]:
            raise FLAKY
        return real(self, task)

    monkeypatch.setattr(BuildWorker, "run", run)
    tokbin.build(tmp_path / "out", data, tiny, workers=3, **SMALL)
    assert shard_hashes(tmp_path / "out") == undisturbed


def test_a_unit_is_tried_again_only_after_a_pause(tmp_path, data, tiny, meddle, monkeypatch):
    monkeypatch.setattr(schedule, "PAUSE_SECONDS", (0.1,) * 3)
    began_failing = []

    def fail_for_a_moment(*_):
        began_failing.append(time.monotonic())
        if time.monotonic() < began_failing[0] + 0.25:
            raise FLAKY

    meddle(fail_for_a_moment)
    assert tokbin.build(tmp_path / "out", data / "a.jsonl", tiny, executor="threads").stats.n_docs == 120


def test_a_build_ends_at_the_deadline_and_does_not_wait_again_for_each_unit(bucket, data, tiny, monkeypatch):
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "0.5")
    issues = []
    with FaultProxy(os.environ["AWS_ENDPOINT_URL"], rate=0) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.script("5xx", r"PUT .*\.bin")
        with fails(StorageError, Code.STORAGE_FAILED, "TOKBIN_RETRY_SECONDS is 0.5"):
            tokbin.build(bucket, data, tiny, observer=issues.append, **SMALL)
    assert Code.UNIT_RETRIED not in [getattr(each, "code", None) for each in issues]
