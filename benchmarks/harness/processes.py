"""Runs a command in a fresh process, pinned and timed."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from benchmarks.harness import ROOT, BenchmarkError


@dataclass(frozen=True)
class Finished:
    stdout: str
    seconds: float
    peak_bytes: int
    """The peak resident size of the process, or of its largest child, as the system counted it."""
    cpu_seconds: float


def run(
    command: Sequence[str], cores: Sequence[int] | None = None, environment: Mapping[str, str] | None = None
) -> Finished:
    """The process and all that it starts keep to `cores`. A failure raises, with what it printed."""
    pin = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        # Linux starts a child's ru_maxrss at its parent's peak, and ours includes shards that we have read.
        forget_own_peak()
        started = time.perf_counter()
        with subprocess.Popen(
            [*pin, *command],
            cwd=ROOT,
            env={**os.environ, **(environment or {})},
            stdout=stdout,
            stderr=stderr,
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - started
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            printed = (stdout.read() + stderr.read())[-4000:]
            raise BenchmarkError(f"exit code {process.returncode} from {' '.join(command)}\n{printed}")
        return Finished(stdout.read(), seconds, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)


def forget_own_peak() -> None:
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")
