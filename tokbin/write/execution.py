"""Choosing between threads and Ray."""

from __future__ import annotations

import importlib.util
import numbers
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokbin.errors import bad_argument
from tokbin.write.schedule import Schedule
from tokbin.write.task import Job
from tokbin.write.thread_executor import run_on_threads

EXECUTORS = ("auto", "ray", "threads")
BYTES_THAT_REPAY_RAY = 1 << 30


@dataclass(frozen=True)
class Execution:
    executor: str = "auto"
    workers: int | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise bad_argument("--executor", self.executor, ", ".join(EXECUTORS))
        if self.workers is not None and not (isinstance(self.workers, numbers.Integral) and self.workers > 0):
            raise bad_argument("--workers", self.workers, "a whole number, 1 or more")
        if self.address and self.executor == "threads":
            raise bad_argument("--address", self.address, "left out with --executor threads")

    def run(self, job: Job, schedule: Schedule) -> str:
        """Runs until no unit is left, and says on what."""
        address = self.address or os.environ.get("RAY_ADDRESS")  # `ray job submit` sets it
        if self.executor == "threads" or (self.executor == "auto" and not _wants_ray(address, schedule)):
            run_on_threads(job, schedule, self.workers or usable_cpus())
            return "threads"
        from tokbin.write.ray_executor import run_on_ray

        run_on_ray(job, schedule, self.workers, None if address == "local" else address, usable_cpus())
        return "ray"


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota; "max" where there is none
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, -(-quota // period))
    return count


def _wants_ray(address: str | None, schedule: Schedule) -> bool:
    if address or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return True
    is_big = schedule.bytes_left >= BYTES_THAT_REPAY_RAY and schedule.n_left > 1
    return is_big and importlib.util.find_spec("ray") is not None
