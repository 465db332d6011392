"""Lends encoders to threads. Each has 42 MB of caches, so there are never more of them than cores."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokbin.cpus import usable_cpus
from tokbin.errors import bad_argument
from tokbin.native import Ids
from tokbin.native.strings import to_utf8
from tokbin.storage import concurrently
from tokbin.tokenizer.api import text_runs
from tokbin.tokenizer.api.core import Core

if TYPE_CHECKING:
    from tokbin.tokenizer.loaded import Encoder

T = TypeVar("T")
Ends = NDArray[np.int64]

# With more, the share of the work that holds the GIL sets the pace.
USUAL_THREADS = 8

_pools: weakref.WeakSet[EncoderPool] = weakref.WeakSet()


class EncoderPool:
    """`keep` is given ids in a buffer that the next call overwrites, and must copy what it returns."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._idle: list[Encoder] = []  # the last to return has the warmest caches
        self._deal_permits()
        _pools.add(self)

    def one(self, text: str, keep: Callable[[Ids], T]) -> T:
        if type(text) is not str:
            text_runs.check(text)
        data = to_utf8(text)[0]
        if self._core.pipeline is None:  # spares the library's pool of threads
            return keep(np.array(self._core.library.encode_one(data.decode()), self._core.vocabulary.dtype))
        encoder = self._borrow()
        try:
            return keep(encoder.encode(np.frombuffer(data, np.uint8), np.array((0, len(data))))[0])
        finally:
            self._hand_back(encoder)

    def many(self, batch: Any, threads: int | None, keep: Callable[[Ids, Ends], T]) -> list[T]:
        """A result for each run of the texts, in order."""
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise bad_argument("threads", threads, "a positive integer")

        def encode(run: text_runs.Run) -> T:
            strings = text_runs.utf8(run)
            encoder = self._borrow()
            try:
                return keep(*encoder.encode(strings.data, strings.offsets))
            finally:
                self._hand_back(encoder)

        runs = text_runs.runs_of(batch)
        # No thread outlives a call, so a fork loses none. `tokenizers` brings its own.
        width = min(threads or USUAL_THREADS, self._cores) if self._core.pipeline else 1
        return concurrently(encode, runs, width) if width > 1 else list(map(encode, runs))

    def _borrow(self) -> Encoder:
        self._permits.get()
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            return (self._core.kernel or self._core.library).encoder(self._core.vocabulary.dtype, None, None)
        except BaseException:
            self._permits.put(None)
            raise

    def _hand_back(self, encoder: Encoder) -> None:
        self._idle.append(encoder)
        self._permits.put(None)

    def _deal_permits(self) -> None:
        self._cores = usable_cpus()
        self._permits: SimpleQueue[None] = SimpleQueue()  # a tenth of a Semaphore's cost
        for _ in range(self._cores):
            self._permits.put(None)


def _after_fork() -> None:
    """What other threads had borrowed will never come back. The idle encoders are whole."""
    for pool in _pools:
        pool._deal_permits()


os.register_at_fork(after_in_child=_after_fork)
