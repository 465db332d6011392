"""What passes between the driver and a worker."""

from __future__ import annotations

import re
import resource
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from tokbin.errors import TokbinError, as_tokbin_error
from tokbin.format.manifest import Cursor, Skip
from tokbin.format.plan import EngineVersion, InputFile, Unit, UnitPlan
from tokbin.write.shard_writer import Committed

STOP_SECONDS = 3.0


class Task(NamedTuple):
    """What is left of a unit."""

    number: int
    unit: Unit
    files: list[InputFile]
    shard_number: int
    start: Cursor

    @classmethod
    def whole(cls, plan: UnitPlan, number: int) -> Task:
        return cls(number, plan.units[number], plan.files_of(plan.units[number]), 0, Cursor(0, 0))


class Sample(NamedTuple):
    """A piece of a document, and the kernel's ids for it."""

    document: Cursor
    text: str
    ids: list[int]


@dataclass
class Report:
    """A shard that was committed, or else how far the open one has come."""

    bytes_read: int = 0
    committed: Committed | None = None
    n_records: int = 0
    n_faults: int = 0
    first_fault: Skip | None = None
    is_encoded: bool = False  # all that is left of the unit is waiting for storage
    samples: list[Sample] = field(default_factory=list)  # only with `committed` or `is_encoded`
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

    @property
    def engine(self) -> EngineVersion | None:
        """As installed in this process; None if it is missing."""

    def worker(self, *, one_cpu: bool) -> Worker: ...


class Runner:
    """Runs a worker's tasks, two at most at a time, in a thread or an actor."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._stopping = threading.Event()
        self._changed = threading.Condition()
        self._n_running = 0

    def run(self, task: Task, report_seconds: float) -> Iterator[Report]:
        """Progress is thinned out, and a failure becomes the last report."""
        self._count(1)
        try:
            if not self._stopping.is_set():
                yield from self._reports(task, report_seconds)
        except Exception as error:
            yield Report(error=as_tokbin_error(error))
        finally:
            self._count(-1)

    def stop(self, seconds: float) -> None:
        """Waits that long at most for the open shards to be abandoned."""
        self._stopping.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._n_running, seconds)

    def _reports(self, task: Task, report_seconds: float) -> Iterator[Report]:
        due, had_fault = time.monotonic() + report_seconds, False
        with closing(self._worker.run(task)) as reports:
            for report in reports:
                is_first_fault = report.n_faults > 0 and not had_fault
                had_fault |= is_first_fault
                if report.committed or report.is_encoded or is_first_fault or time.monotonic() >= due:
                    due = time.monotonic() + report_seconds
                    report.peak_bytes = _peak_bytes() if report.is_final else 0
                    yield report
                if self._stopping.is_set():
                    return

    def _count(self, change: int) -> None:
        with self._changed:
            self._n_running += change
            self._changed.notify_all()


def _peak_bytes() -> int:
    # Linux starts a child's ru_maxrss at its parent's peak.
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) << 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
