"""Choosing between threads and Ray."""

from __future__ import annotations

import importlib.util
import numbers
import os
import sys
from dataclasses import dataclass

from tokbin import buffers
from tokbin.cpus import usable_cpus
from tokbin.errors import bad_argument
from tokbin.format import file_types
from tokbin.format.plan import UnitPlan
from tokbin.storage import Location
from tokbin.write.executors.pool import Crew, Pool
from tokbin.write.executors.preflight import Preflight
from tokbin.write.executors.thread_executor import ThreadCrew
from tokbin.write.schedule import Schedule
from tokbin.write.task import Job

EXECUTORS = ("auto", "ray", "threads")
BYTES_THAT_REPAY_RAY = 1 << 30
# Threads queue for the GIL. A worker holds it for a tenth of its time at best: see `_is_mostly_native`.
MOST_THREADS = 8
SMALL_FILE_BYTES = 256 << 10
STALL_SECONDS = 600.0


@dataclass(frozen=True)
class Execution:
    executor: str = "auto"
    workers: int | None = None
    address: str | None = None
    stall_seconds: float = STALL_SECONDS

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise bad_argument("--executor", self.executor, ", ".join(EXECUTORS))
        if self.workers is not None and not (isinstance(self.workers, numbers.Integral) and self.workers > 0):
            raise bad_argument("--workers", self.workers, "a whole number, 1 or more")
        if not (isinstance(self.stall_seconds, int | float) and self.stall_seconds > 0):
            raise bad_argument("--stall-seconds", self.stall_seconds, "a positive number")
        if self.address and self.executor == "threads":
            raise bad_argument("--address", self.address, "left out with --executor threads")

    def run(self, job: Job, schedule: Schedule, build: Location) -> str:
        """Runs until no unit is left, and says on what."""

        def run(crew: Crew) -> None:
            try:
                Pool(crew, schedule, self.workers, self.stall_seconds).run()
            finally:
                buffers.free_idle()

        address = self.address or os.environ.get("RAY_ADDRESS")  # `ray job submit` sets it
        local_cpus = min(self.workers or usable_cpus(), schedule.n_left)
        wants_ray = self.executor == "auto" and _wants_ray(
            address, local_cpus, schedule.bytes_left, schedule.plan
        )
        if self.executor != "ray" and not wants_ray:
            run(ThreadCrew(job))
            return "threads"
        from tokbin.write.executors.ray_executor import run_on_ray

        run_on_ray(
            job, Preflight.of(build, schedule.plan), None if address == "local" else address, local_cpus, run
        )
        return "ray"


def _wants_ray(address: str | None, local_cpus: int, bytes_left: int, plan: UnitPlan) -> bool:
    if address or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return True
    if bytes_left < BYTES_THAT_REPAY_RAY or local_cpus <= (MOST_THREADS if _is_mostly_native(plan) else 1):
        return False
    return importlib.util.find_spec("ray") is not None


def _is_mostly_native(plan: UnitPlan) -> bool:
    return (
        plan.engine.name == "native"
        and not plan.settings.valid  # which hashes each document from Python
        and sum(file.size for file in plan.files) >= SMALL_FILE_BYTES * len(plan.files)
        and all(
            file_types.format_of(file.name, plan.settings) in ("jsonl", "parquet", "arrow")
            for file in plan.files
        )
    )
