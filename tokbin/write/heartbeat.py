"""The sign that a build is running. It is no lock: builds ignore it, and only deleting commands look."""

from __future__ import annotations

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokbin.errors import TokbinError
from tokbin.format import names
from tokbin.storage import Location

BEAT_SECONDS = 10


@contextmanager
def heartbeat(build: Location) -> Iterator[None]:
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
            build.delete([names.HEARTBEAT])
