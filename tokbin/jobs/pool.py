"""Keeping the right number of workers busy. How they are started and reached is for an executor to say."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Protocol

from tokbin.errors import Code, ExecutionError, Issue, TokbinError
from tokbin.jobs.job import Report, Task
from tokbin.jobs.schedule import Schedule
from tokbin.storage import retry

REPORTS_A_SECOND = 200  # from all workers together, however many
REVIEW_SECONDS = 0.5
PATIENCE_SECONDS = 15.0  # before waiting for CPUs is said; then four times as long between reminders
REST_SECONDS = 30.0  # after a failure, before a worker gets another chance while others are well


class Event(NamedTuple):
    worker: Hashable
    task: Task | None  # None: the worker has started, unless the report holds an error
    report: Report
    is_lost: bool = False  # the worker is dead


class Executor(Protocol):
    def capacity(self) -> int:
        """How many workers to have if the user did not say."""

    def start_worker(self) -> Hashable:
        """It takes no task until an event says that it has started."""

    def send(self, worker: Hashable, task: Task, report_seconds: float) -> None: ...

    def share_cpus(self, shares: dict[Hashable, int]) -> None:
        """Lets each of these workers use up to that many, if its machine has them idle."""

    def events(self, timeout: float) -> Iterable[Event]: ...

    def stop_worker(self, worker: Hashable) -> None:
        """It may go on writing, which is harmless: another attempt writes the same bytes."""

    def cancel(self, busy: list[Hashable]) -> None:
        """Gives these a moment to abandon their open shards, so that no temporary file or upload is left."""


class _Slot:
    """A ready worker. It begins its next unit while storage commits the last one's end."""

    def __init__(self) -> None:
        self.tasks: dict[int, Task] = {}
        self.heard_at: dict[int, float] = {}
        self.working_on: int | None = None  # the unit that needs its CPU

    @property
    def is_free(self) -> bool:
        return self.working_on is None and len(self.tasks) < 2


class Pool:
    def __init__(
        self,
        executor: Executor,
        schedule: Schedule,
        workers: int | None,
        cpus: int | None,
        stall_seconds: float,
    ) -> None:
        """`cpus` is how many the workers may keep busy together. For either, None is the capacity."""
        self._executor, self._schedule = executor, schedule
        self._workers, self._cpus, self._stall_seconds = workers, cpus, stall_seconds
        self._starting: list[Hashable] = []
        self._ready: dict[Hashable, _Slot] = {}
        self._free: dict[Hashable, None] = {}  # an ordered set, so that no step costs time for each worker
        self._failed_at: dict[Hashable, float] = {}  # kept until the worker commits a shard
        self._lost_starts = 0
        self._review_at = 0.0
        self._remind_at = time.monotonic() + PATIENCE_SECONDS

    def run(self) -> None:
        try:
            while self._schedule.n_left:
                if time.monotonic() >= self._review_at:
                    self._review()
                self._hand_out()
                timeout = min(self._schedule.pause_left or REVIEW_SECONDS, REVIEW_SECONDS)
                for event in self._executor.events(timeout) if self._schedule.n_left else ():
                    self._on_report(event) if event.task else self._on_start(event)
        finally:
            self._executor.cancel([worker for worker, slot in self._ready.items() if slot.tasks])
            for worker in (*self._starting, *self._ready):
                self._executor.stop_worker(worker)

    def _hand_out(self) -> None:
        report_seconds = min(max(0.1, len(self._ready) / REPORTS_A_SECOND), self._stall_seconds / 4)
        while (
            self._schedule.n_waiting and (worker := self._next_worker()) and (task := self._schedule.take())
        ):
            del self._free[worker]
            slot = self._ready[worker]
            slot.tasks[task.number], slot.heard_at[task.number] = task, time.monotonic()
            slot.working_on = task.number
            self._executor.send(worker, task, report_seconds)
            if not self._schedule.n_waiting:
                self._share_cpus()

    def _next_worker(self) -> Hashable | None:
        free: Iterable[Hashable] = self._free
        if 0 < len(self._failed_at) < len(self._ready):
            # A sick worker fails at once and so is always free. It must not use up a unit's attempts.
            rested = -math.inf if self._schedule.next_is_retry else time.monotonic() - REST_SECONDS
            free = [worker for worker in free if self._failed_at.get(worker, rested) <= rested]
        if self._schedule.n_waiting < len(self._free):  # at the tail, one with nothing in hand comes first
            return min(free, key=lambda worker: len(self._ready[worker].tasks), default=None)
        return next(iter(free), None)

    def _share_cpus(self) -> None:
        """Those that no unit is left for are dealt evenly to the workers that still have one."""
        busy = [worker for worker, slot in self._ready.items() if slot.working_on is not None]
        total = 0 if self._schedule.n_waiting or not busy else self._cpus or self._executor.capacity()
        shares = {worker: max((total + index) // len(busy), 1) for index, worker in enumerate(busy)}
        self._executor.share_cpus(shares)

    def _on_start(self, event: Event) -> None:
        if event.worker not in self._starting:
            return
        if not event.report.error:
            self._starting.remove(event.worker)
            self._ready[event.worker], self._free[event.worker], self._lost_starts = _Slot(), None, 0
            return
        # A node can be lost with all its workers still starting. But not again and again.
        self._lost_starts += 1
        if not event.is_lost or self._lost_starts > 10 + 3 * (len(self._starting) + len(self._ready)):
            raise event.report.error
        self._starting.remove(event.worker)
        self._executor.stop_worker(event.worker)

    def _on_report(self, event: Event) -> None:
        worker, task, report, is_lost = event
        if task is None or (slot := self._ready.get(worker)) is None:
            return  # it was given up
        if is_lost and report.error:
            self._give_up(worker, report.error)
            return
        slot.heard_at[task.number] = time.monotonic()
        if report.waiting:  # it has not stalled, and the wait has a deadline of its own
            for service, remark in report.waiting.items():
                retry.say(service, remark)
            return
        if slot.working_on == task.number and (report.is_flushing or report.is_final):
            slot.working_on = None
        if report.is_final:
            del slot.tasks[task.number], slot.heard_at[task.number]
        if report.error:
            self._failed_at[worker] = time.monotonic()
        elif report.committed:
            self._failed_at.pop(worker, None)
        if slot.is_free:
            self._free[worker] = None
        self._schedule.record(task, report)

    def _give_up(self, worker: Hashable, error: TokbinError) -> None:
        for task in self._remove(worker).tasks.values():
            self._schedule.record(task, Report(error=error))
        self._review_at = 0.0

    def _remove(self, worker: Hashable) -> _Slot:
        self._free.pop(worker, None)
        self._failed_at.pop(worker, None)
        self._executor.stop_worker(worker)
        return self._ready.pop(worker)

    def _review(self) -> None:
        now = time.monotonic()
        for worker, slot in list(self._ready.items()):
            if now - min(slot.heard_at.values(), default=now) > self._stall_seconds:
                why = f"it made no progress for {self._stall_seconds:g} s"
                self._give_up(
                    worker, ExecutionError(Code.UNITS_FAILED, "its worker was given up", why, "try again")
                )

        # Workers that cannot start yet are what an autoscaler sees as demand, and idle ones keep nodes alive.
        idle = [worker for worker, slot in self._ready.items() if not slot.tasks]
        idle.sort(key=self._failed_at.__contains__)  # the last go first
        useful = self._schedule.n_waiting + len(self._ready) - len(idle)
        wanted = min(self._workers or self._executor.capacity(), useful)
        self._starting += [
            self._executor.start_worker() for _ in range(wanted - len(self._ready) - len(self._starting))
        ]
        while len(self._ready) + len(self._starting) > wanted and (self._starting or idle):
            self._executor.stop_worker(self._starting.pop()) if self._starting else self._remove(idle.pop())

        self._share_cpus()

        if not self._starting:
            self._remind_at = now + PATIENCE_SECONDS
        elif now >= self._remind_at:
            self._remind_at = now + 4 * PATIENCE_SECONDS
            message = f"waiting for CPUs: {len(self._ready):,} of {wanted:,} workers are ready"
            self._schedule.reporter.note(Issue(Code.WAITING_FOR_CPUS, "info", message))
        self._review_at = now + REVIEW_SECONDS
