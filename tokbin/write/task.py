"""What passes between the driver and a worker."""

from __future__ import annotations

import re
import resource
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar

from tokbin.errors import TokbinError, as_tokbin_error
from tokbin.format.manifest import Cursor, Skip
from tokbin.format.plan import InputFile, Plan, Unit
from tokbin.write.shard_writer import Committed

W = TypeVar("W")


class Task(NamedTuple):
    """What is left of a unit."""

    number: int
    unit: Unit
    files: list[InputFile]
    shard_number: int
    start: Cursor

    @classmethod
    def whole(cls, plan: Plan, number: int) -> Task:
        return cls(number, plan.units[number], plan.files_of(plan.units[number]), 0, Cursor(0, 0))


@dataclass
class Report:
    """A shard that was committed, or else how far the open one has come."""

    bytes_read: int = 0
    committed: Committed | None = None
    n_records: int = 0
    n_faults: int = 0
    first_fault: Skip | None = None
    is_encoded: bool = False  # all that is left of the unit is waiting for storage
    error: TokbinError | None = None
    peak_bytes: int = 0

    @property
    def is_final(self) -> bool:
        return self.error is not None or (self.committed is not None and self.committed.manifest.last)


class Worker(Protocol):
    def run(self, task: Task) -> Generator[Report, None, None]:
        """Closing the generator abandons the open shard. After `is_encoded`, another may run beside it."""


class Job(Protocol):
    """What all tasks of a build share. It is pickled once, for all workers."""

    def worker(self, *, one_cpu: bool) -> Worker: ...


class Seat(Generic[W]):
    """A worker as its executor sees it. It begins its next unit while storage commits the last one's end."""

    def __init__(self, worker: W) -> None:
        self.worker = worker
        self.tasks: dict[int, Task] = {}
        self._encoding: int | None = None

    @property
    def is_free(self) -> bool:
        return self._encoding is None and len(self.tasks) < 2

    def assign(self, task: Task) -> None:
        self.tasks[task.number] = task
        self._encoding = task.number

    def note(self, task: Task, report: Report) -> None:
        if self._encoding == task.number and (report.is_encoded or report.is_final):
            self._encoding = None
        if report.is_final:
            del self.tasks[task.number]


def attempt(worker: Worker, task: Task, stop: threading.Event, interval: float) -> Iterator[Report]:
    """Runs a task for an executor. Progress is thinned out, and a failure becomes the last report."""
    due = time.monotonic() + interval
    had_fault = False
    try:
        with closing(worker.run(task)) as reports:
            for report in reports:
                is_first_fault = report.n_faults > 0 and not had_fault
                had_fault |= is_first_fault
                if report.committed or report.is_encoded or is_first_fault or time.monotonic() >= due:
                    due = time.monotonic() + interval
                    report.peak_bytes = _peak_bytes()
                    yield report
                if stop.is_set():
                    return
    except Exception as error:
        yield Report(error=as_tokbin_error(error))


def _peak_bytes() -> int:
    # Linux starts a child's ru_maxrss at its parent's peak.
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
