"""Load once, measure many times: each measurement runs in a fork, so each starts from the same state."""

import ctypes
import errno
import mmap
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, BenchmarkError

LIMIT_SECONDS = 120
_DONE = "done"
_MADV_POPULATE_WRITE, _MADV_COLLAPSE = 23, 25


class ForkFailed(BenchmarkError):
    """The program could not load, or one of its forks failed."""


@contextmanager
def start(
    command: Sequence[str], cores: Sequence[int], environment: Mapping[str, str]
) -> Iterator[Callable[[str], None]]:
    """Starts a program that calls `serve`, and gives the function that has it handle one request."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    pipe, env = subprocess.PIPE, {**os.environ, **environment}
    with (
        tempfile.TemporaryFile("w+") as stderr,
        subprocess.Popen(
            pinned, cwd=ROOT, env=env, stdin=pipe, stdout=pipe, stderr=stderr, text=True
        ) as program,
    ):

        def wait() -> None:
            assert program.stdout
            if (reply := program.stdout.readline().strip()) != _DONE:
                stderr.seek(0)
                raise ForkFailed(reply or _complaint(stderr.read()))

        def ask(request: str) -> None:
            print(request, file=program.stdin, flush=True)
            wait()

        wait()
        yield ask


def _complaint(stderr: str) -> str:
    """The first line of the last exception, or else of whatever was printed."""
    lines = stderr.rpartition("Traceback (most recent call last):")[2].splitlines()
    return next((line for line in lines if line[:1].strip()), "ended with no message")


def serve(handle: Callable[[str], None]) -> None:
    """Handles each line of stdin in a fork of its own."""
    print(_DONE, flush=True)
    for line in sys.stdin:
        if not os.fork():
            _own_all_pages()
            signal.alarm(LIMIT_SECONDS)
            handle(line.rstrip("\n"))
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.wait()[1])
        if code < 0:
            print(
                f"over {LIMIT_SECONDS} s" if -code == signal.SIGALRM else signal.strsignal(-code), flush=True
            )
        else:
            print("" if code else _DONE, flush=True)  # the fork's exception is on stderr


def _own_all_pages() -> None:
    """Or a library that fills its cache at load would pay for copying it, and lose its huge pages."""
    madvise = ctypes.CDLL(None, use_errno=True).madvise
    madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    writable = r"(?ms)^(\w+)-(\w+) rw-p .*?^AnonHugePages: +(\d+)"
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        for low, high, huge_kb in re.findall(writable, Path("/proc/self/smaps").read_text()):
            first, end = int(low, 16) // mmap.PAGESIZE, int(high, 16) // mmap.PAGESIZE
            present = np.frombuffer(os.pread(pagemap.fileno(), 8 * (end - first), 8 * first), np.int64) < 0
            edges = first + np.flatnonzero(np.diff(present, prepend=False, append=False))
            for begin, stop in (edges * mmap.PAGESIZE).reshape(-1, 2).tolist():
                if madvise(begin, stop - begin, _MADV_POPULATE_WRITE) and ctypes.get_errno() == errno.EINVAL:
                    sys.exit("this section needs Linux 6.1 or later")
                if int(huge_kb):
                    madvise(begin, stop - begin, _MADV_COLLAPSE)
