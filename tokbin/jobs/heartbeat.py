"""The sign that a build is running. It is no lock: builds ignore it, and only deleting commands look."""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tokbin.errors import StorageError, TokbinError
from tokbin.format import names
from tokbin.format.inventory import SCRATCH
from tokbin.storage import Location

BEAT_SECONDS = 10
FRESH_SECONDS = 60


@contextmanager
def heartbeat(build: Location, is_last: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """The sign is left to go stale unless `is_last` says at the end that no other process shares it."""
    stop = threading.Event()

    def beat() -> None:
        (build / names.HEARTBEAT).write(
            json.dumps({"host": socket.gethostname(), "pid": os.getpid()}).encode()
        )

    def keep_beating() -> None:
        while not stop.wait(BEAT_SECONDS):
            with suppress(TokbinError):
                beat()

    beat()
    thread = threading.Thread(target=keep_beating, name="tokbin-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(2)
        with suppress(TokbinError):
            build.delete([names.HEARTBEAT] if is_last() else [])


def is_beating(build: Location) -> bool:
    """True also for up to a minute after its driver was killed."""
    entry = (build / names.HEARTBEAT).stat()
    return entry is not None and time.time() - entry.modified < FRESH_SECONDS


@contextmanager
def scratch_in(build: Location) -> Iterator[Location]:
    """`build` is a spare folder with a build's name, so that after a kill `clean` and `rm` remove it."""
    try:
        with heartbeat(build):
            yield build / SCRATCH
    finally:
        with suppress(StorageError):  # `clean` reports it, and this must not hide the first error
            build.delete_all()
