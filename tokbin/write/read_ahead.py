"""Running an iterator on a thread of its own, a little ahead of its consumer."""

from __future__ import annotations

import queue
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any, TypeVar

T = TypeVar("T")


def read_ahead(items: Generator[T, None, None], depth: int = 2) -> Generator[T, None, None]:
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        failure = None
        try:
            with closing(items):
                for item in items:
                    ready.put((True, item))
                    if abandoned.is_set():
                        return
        except BaseException as error:
            failure = error
        ready.put((False, failure))

    threading.Thread(target=produce, name="tokbin-read", daemon=True).start()
    try:
        while True:
            is_item, value = ready.get()
            if is_item:
                yield value
            elif value is None:
                return
            else:
                raise value
    finally:
        # Not joined: it may be waiting on the network. With room for one more, it will see the flag.
        abandoned.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
