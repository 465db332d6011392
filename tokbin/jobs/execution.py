"""Running a job: the choice between threads and Ray, and the threads."""

from __future__ import annotations

import heapq
import importlib.util
import numbers
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokbin import buffers
from tokbin.cpus import usable_cpus
from tokbin.errors import bad_argument
from tokbin.jobs.job import STOP_SECONDS, Job, Report, Runner, Task
from tokbin.jobs.pool import Event, Executor, Pool
from tokbin.jobs.schedule import Schedule
from tokbin.progress import Reporter

EXECUTORS = ("auto", "ray", "threads")
BYTES_THAT_REPAY_RAY = 1 << 30
MOST_THREADS = 8  # they queue for the GIL, which a worker holds for a tenth of its time at best
STALL_SECONDS = 600.0


class Outcome(NamedTuple):
    executor: str | None = None  # None where no unit was left
    busy_seconds: float = 0.0  # without starting or stopping workers
    peak_bytes: int = 0  # of any worker's process


@dataclass(frozen=True)
class Execution:
    """Where and how widely jobs run. It never affects their bytes."""

    executor: str = "auto"
    workers: int | None = None
    address: str | None = None
    stall_seconds: float = STALL_SECONDS
    task: str | None = None  # "I/N": this process is one of a job array, and runs only its share

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise bad_argument("--executor", self.executor, ", ".join(EXECUTORS))
        if self.workers is not None and not (isinstance(self.workers, numbers.Integral) and self.workers > 0):
            raise bad_argument("--workers", self.workers, "a whole number, 1 or more")
        if not (isinstance(self.stall_seconds, int | float) and self.stall_seconds > 0):
            raise bad_argument("--stall-seconds", self.stall_seconds, "a positive number")
        if self.address and self.executor == "threads":
            raise bad_argument("--address", self.address, "left out with --executor threads")
        if self.task is not None:
            _parse_task(self.task)

    def share(self, sizes: Sequence[int]) -> Collection[int]:
        """The units to run. Every task deals them alike, largest first to the task that has least so far."""
        if self.task is None:
            return range(len(sizes))
        index, count = _parse_task(self.task)
        loads, mine = [(0, task) for task in range(min(count, len(sizes)))], set()
        for unit in sorted(range(len(sizes)), key=lambda unit: -sizes[unit]):
            load, task = loads[0]
            heapq.heapreplace(loads, (load + sizes[unit] + 1, task))
            if task == index:
                mine.add(unit)
        return mine

    def run(self, job: Job[Any], reporter: Reporter) -> Outcome:
        """Runs the units that are left of its share, and raises unless all of them finish."""
        schedule = Schedule(job, self.share(job.sizes), reporter)
        if not schedule.n_left:
            return Outcome()
        address = self.address or os.environ.get("RAY_ADDRESS")  # `ray job submit` sets it
        local_cpus = min(self.workers or usable_cpus(), schedule.n_left)
        on_ray = self.executor == "ray" or (
            self.executor == "auto" and wants_ray(job, address, local_cpus, schedule.bytes_left)
        )
        with ExitStack() as stack:
            stack.callback(buffers.free_idle)
            executor: Executor = ThreadExecutor(job)
            if on_ray:
                from tokbin.jobs.ray_executor import connected

                executor = stack.enter_context(
                    connected(job, None if address == "local" else address, local_cpus)
                )
            Pool(executor, schedule, self.workers, self.stall_seconds).run()
        schedule.check_complete()
        return Outcome("ray" if on_ray else "threads", schedule.busy_seconds, schedule.peak_bytes)


def _parse_task(task: object) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", task) if isinstance(task, str) else None
    if not found or int(found[1]) >= int(found[2]):
        raise bad_argument("--task", task, "I/N with I from 0 to N - 1, such as 0/8; an array is --array=0-7")
    return int(found[1]), int(found[2])


def wants_ray(job: Job[Any], address: str | None, local_cpus: int, bytes_left: int) -> bool:
    if address or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return True
    if bytes_left < BYTES_THAT_REPAY_RAY or local_cpus <= (MOST_THREADS if job.is_mostly_native() else 1):
        return False
    return importlib.util.find_spec("ray") is not None


class ThreadExecutor:
    """Parsing, encoding, hashing and writing all release the GIL."""

    def __init__(self, job: Job[Any]) -> None:
        self._job = job
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()

    def capacity(self) -> int:
        return usable_cpus()

    def start_worker(self) -> Runner:
        runner = Runner(self._job.worker())
        self._events.put(Event(runner, None, Report()))
        return runner

    def send(self, worker: Any, task: Task, report_seconds: float) -> None:
        def work() -> None:
            for report in worker.run(task, report_seconds):
                self._events.put(Event(worker, task, report))

        # A daemon, so that one stuck on the network cannot keep an interrupted process alive.
        threading.Thread(target=work, name="tokbin-work", daemon=True).start()

    def events(self, timeout: float) -> Iterator[Event]:
        with suppress(queue.Empty):
            yield self._events.get(timeout=timeout)
        for _ in range(self._events.qsize()):
            yield self._events.get()

    def stop_worker(self, worker: Any) -> None:
        worker.stop(0)

    def cancel(self, busy: list[Any]) -> None:
        deadline = time.monotonic() + STOP_SECONDS
        for worker in busy:
            worker.stop(0)
        for worker in busy:
            worker.stop(deadline - time.monotonic())
