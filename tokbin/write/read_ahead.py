"""Running an iterator on a thread of its own, a little ahead of its consumer."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

T = TypeVar("T")


def read_ahead(
    items: Generator[T, None, None], weigh: Callable[[T], int], most: int
) -> Generator[T, None, None]:
    """Makes no new item while those not yet finished with weigh more than `most`."""
    ready: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
    freed: queue.SimpleQueue[int | None] = queue.SimpleQueue()  # None: the consumer has gone

    def produce() -> None:
        failure, held = None, 0
        try:
            with closing(items):
                for item in items:
                    held += weigh(item)
                    ready.put((True, item))
                    del item
                    while held > most or not freed.empty():
                        if (weight := freed.get()) is None:
                            return
                        held -= weight
        except BaseException as error:
            failure = error
        ready.put((False, failure))

    # Never joined, since it may be waiting on the network.
    threading.Thread(target=produce, name="tokbin-read", daemon=True).start()
    try:
        while (next_one := ready.get())[0]:
            yield next_one[1]
            freed.put(weigh(next_one[1]))
        if next_one[1]:
            raise next_one[1]
    finally:
        freed.put(None)
