"""Runs a check in namespaces of its own, so that its daemons see nothing else and end with it."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

from benchmarks.harness import ROOT

BIN = Path(sys.executable).parent
SIOCSIFFLAGS, SIOCSIFADDR, IFF_UP_AND_RUNNING = 0x8914, 0x8916, 0x41


@contextmanager
def work_folder(*programs: str) -> Iterator[Path]:
    """A folder for the check, once it is sure of root and of the programs that it needs."""
    if os.geteuid() != 0:
        sys.exit("run this as root: it makes namespaces and starts daemons in them")
    if missing := [name for name in ("unshare", *programs) if not shutil.which(name)]:
        sys.exit(f"not on PATH: {', '.join(missing)}")
    with tempfile.TemporaryDirectory(prefix="tb-", dir="/tmp") as work:  # short, for Ray's socket paths
        yield Path(work)


def run_alone(module: str, *arguments: object) -> NoReturn:
    """Runs the module again with --inside, and exits as it does."""
    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    again = [sys.executable, "-m", module, "--inside", *map(str, arguments)]
    sys.exit(subprocess.call([*unshare, *again], cwd=ROOT))


@contextmanager
def alone() -> Iterator[None]:
    """For the run with --inside: brings up loopback, clears the environment, and ends what was started."""
    assert os.getpid() == 1, "--inside is for the script's own use"
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP_AND_RUNNING))
        # Slurm resolves with AI_ADDRCONFIG, which finds nothing while 127.0.0.1 is the only address.
        second = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
        fcntl.ioctl(control, SIOCSIFADDR, second)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)  # seen in this namespace only
    os.environ.clear()
    os.environ.update(PATH=f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin", LANG="C.UTF-8")
    try:
        yield
    finally:
        for process in psutil.Process().children(recursive=True):  # daemons have become our children
            with suppress(psutil.NoSuchProcess):
                process.kill()
