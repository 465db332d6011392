"""The cores that a benchmark runs on."""

import os
import platform
import re
from pathlib import Path

from benchmarks.harness import BenchmarkError


def choose_cores(count: int | None) -> list[int]:
    """The last `count` of the cores that this process may use; interrupts tend to go to the first."""
    if not hasattr(os, "sched_getaffinity"):
        raise BenchmarkError("the benchmarks pin processes to cores, which needs Linux")
    allowed = sorted(os.sched_getaffinity(0))
    if count is not None and not 1 <= count <= len(allowed):
        raise BenchmarkError(f"--cores must be from 1 to {len(allowed)} here")
    return allowed[-count:] if count else allowed


def describe() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, Python {platform.python_version()}"
