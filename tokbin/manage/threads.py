"""Streams of work on threads, with only a few results in memory at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tokbin.cpus import usable_cpus
from tokbin.errors import TokbinError
from tokbin.storage import LocalPath, Location
from tokbin.storage.base import CONCURRENT_CALLS

T = TypeVar("T")


def width_for(location: Location | None) -> int:
    """How many threads to put on files that lie there."""
    waits_on_network = location is not None and not isinstance(location, LocalPath)
    return max(usable_cpus(), 16 if waits_on_network else 1)


def ahead(jobs: Iterable[Callable[[], T]], width: int) -> Iterator[Future[T]]:
    """The jobs' futures, in order. Only a few are begun before they are asked for."""
    pool = ThreadPoolExecutor(width)
    queue: deque[Future[T]] = deque()
    try:
        try:
            for job in jobs:
                queue.append(pool.submit(job))
                if len(queue) > width + 2:
                    yield queue.popleft()
        except TokbinError:
            yield from queue  # what arrived before a pipe broke is worth keeping
            raise
        yield from queue
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def behind(width: int = CONCURRENT_CALLS // 2) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Takes jobs that wait on storage, such as commits. All have ended when the block does."""
    queue: deque[Future[None]] = deque()
    with ThreadPoolExecutor(width) as pool:

        def start(job: Callable[[], None]) -> None:
            queue.append(pool.submit(job))
            if len(queue) > width:
                queue.popleft().result()

        yield start
    for future in queue:
        future.result()
