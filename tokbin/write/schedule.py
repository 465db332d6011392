"""The driver's account of a build: which unit goes next, and what has come back. Executors only carry."""

from __future__ import annotations

import time
from collections import Counter, deque
from typing import TYPE_CHECKING, NamedTuple

from tokbin.errors import Code, ExecutionError, Issue, TokbinError
from tokbin.format.manifest import Skip
from tokbin.format.plan import UnitPlan
from tokbin.progress import Reporter
from tokbin.write.resume import Shards
from tokbin.write.shard_writer import Committed
from tokbin.write.task import Report, Task

if TYPE_CHECKING:
    from tokbin.write.spot_check import SpotCheck

MOST_ATTEMPTS = 4
FAILED_UNITS_THAT_MEAN_AN_OUTAGE = 20  # in a row, with no shard committed between them
# Any other failure would only happen again.
_WORTH_RETRYING = (Code.STORAGE_FAILED, Code.UNITS_FAILED)


class Fault(NamedTuple):
    unit: int
    skip: Skip


class FaultLimitPassed(Exception):
    """So many records are bad that the rest of the input cannot make up for them."""


class Schedule:
    def __init__(
        self,
        plan: UnitPlan,
        shards: Shards,
        reporter: Reporter,
        max_skipped: float,
        spot_check: SpotCheck | None = None,
    ) -> None:
        self.plan, self.shards, self.reporter, self._spot_check = plan, shards, reporter, spot_check
        self.n_records = self.n_faults = self.peak_bytes = 0
        self.first_fault: Fault | None = None
        self.busy_seconds = 0.0  # from the first unit handed out to the latest report
        self._started_at: float | None = None
        self._max_skipped = max_skipped
        self._open: dict[int, Report] = {}  # the latest word on each unit in hand
        self._attempts: Counter[int] = Counter()
        self._failed: dict[int, TokbinError] = {}
        self._failed_in_a_row = 0

        todo = [number for number in range(len(plan.units)) if not self.is_done(number)]
        self._waiting = deque(sorted(todo, key=lambda number: -plan.units[number].size))
        self._total_bytes = sum(unit.size for unit in plan.units)
        self.bytes_left = sum(plan.units[number].size for number in todo)
        for number, run in shards.items():
            for shard in run:
                self._count(number, shard)

    @property
    def n_waiting(self) -> int:
        return len(self._waiting)

    @property
    def n_left(self) -> int:
        return len(self._waiting) + len(self._open)

    @property
    def next_is_retry(self) -> bool:
        return self._waiting[0] in self._attempts

    def is_done(self, unit: int) -> bool:
        return unit in self.shards and self.shards[unit][-1].manifest.last

    def take(self) -> Task | None:
        """The largest unit that is waiting, moved past the shards that it has committed."""
        if not self._waiting:
            return None
        if self._started_at is None:
            self._started_at = time.monotonic()
            self.reporter.advance(self._total_bytes - self.bytes_left, self._total_bytes)
        number = self._waiting.popleft()
        self._open[number] = Report()
        task, run = Task.whole(self.plan, number), self.shards.get(number)
        return task._replace(shard_number=len(run), start=run[-1].manifest.stop) if run else task

    def record(self, task: Task, report: Report) -> None:
        if self._spot_check:
            self._spot_check.judge(task.number, report.samples)
        self.busy_seconds = time.monotonic() - (self._started_at or 0.0)
        before = self._open.pop(task.number)
        self.bytes_left -= report.bytes_read - before.bytes_read
        self.n_records += report.n_records - before.n_records
        self.n_faults += report.n_faults - before.n_faults
        self.peak_bytes = max(self.peak_bytes, report.peak_bytes)
        self._note_fault(task.number, report.first_fault)
        if report.committed:
            self.shards.setdefault(task.number, []).append(report.committed)
            self._count(task.number, report.committed)
            self._attempts.pop(task.number, None)  # a unit that gets on may fail as often as it must
            self._failed_in_a_row = 0
        if report.error:
            self._retry(task.number, report.error)
            return
        if not report.is_final:
            self._open[task.number] = report
        self.reporter.advance(self._total_bytes - self.bytes_left, self._total_bytes)
        if self._is_hopeless():
            raise FaultLimitPassed

    def check_complete(self) -> None:
        if self._failed:
            number, error = min(self._failed.items())
            others = f", and {len(self._failed) - 1:,} more" if len(self._failed) > 1 else ""
            others += ", so the rest were not tried" if self.n_left else ""
            raise ExecutionError(
                Code.UNITS_FAILED,
                f"{self._name(number)} failed {MOST_ATTEMPTS} times{others}; nothing was published",
                f"{error.what}: {error.why}",
                "run the same command again: it takes up just the unfinished units",
            )

    def _count(self, unit: int, shard: Committed) -> None:
        self.n_records += shard.manifest.documents + sum(shard.manifest.skipped.values())
        self.n_faults += shard.manifest.n_faults
        self._note_fault(unit, shard.manifest.first_fault)

    def _note_fault(self, unit: int, skip: Skip | None) -> None:
        if skip and (self.first_fault is None or (unit, skip) < self.first_fault):
            self.first_fault = Fault(unit, skip)

    def _is_hopeless(self) -> bool:
        if self._max_skipped == 0:
            return self.n_faults > 0
        if self._max_skipped == 1 or not self.n_left:
            return False
        # The total is a guess from the bytes read, so it needs a fair sample and a margin.
        share_read = 1 - self.bytes_left / max(self._total_bytes, 1)
        is_far_past = (
            share_read >= 0.05 and self.n_faults * share_read > 3 * self._max_skipped * self.n_records
        )
        return self.n_faults >= 10_000 if is_far_past else self.n_faults == self.n_records >= 1_000_000

    def _retry(self, unit: int, error: TokbinError) -> None:
        if error.code not in _WORTH_RETRYING:
            raise error
        self._attempts[unit] += 1
        if self._attempts[unit] >= MOST_ATTEMPTS:
            self._failed[unit] = error
            self._failed_in_a_row += 1
            if self._failed_in_a_row >= FAILED_UNITS_THAT_MEAN_AN_OUTAGE:
                self.check_complete()
        else:
            self._waiting.appendleft(unit)
            message = f"trying {self._name(unit)} again: {error.what}: {error.why}"
            self.reporter.note(Issue(Code.UNIT_RETRIED, "info", message))

    def _name(self, unit: int) -> str:
        return f"unit {unit} ({self.plan.path_of(self.plan.files[self.plan.units[unit].first_file])})"
