"""Cutting a stream into blocks of whole lines."""

from __future__ import annotations

from collections.abc import Iterator
from io import BufferedIOBase
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tokbin.inputs import batch

NEWLINE = ord("\n")


class Lines(NamedTuple):
    data: NDArray[np.uint8]  # valid until the next block is asked for
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]  # of each line, its newline left out

    def line(self, index: int) -> memoryview:
        return self.data[self.starts[index] : self.stops[index]].data


def read_lines(stream: BinaryIO, start: int = 0, stop: int | None = None) -> Iterator[Lines]:
    """The lines whose first byte lies in start to stop."""
    position = start
    if start:
        stream.seek(start - 1)
        while (skipped := stream.readline(1 << 16)) and not skipped.endswith(b"\n"):
            if stop is not None and stream.tell() >= stop:
                return
        position = stream.tell()

    buffer = np.empty(batch.BATCH_BYTES, np.uint8)
    held = 0  # the start of a line, carried over from the last read
    while stop is None or position < stop:
        if held == len(buffer):
            buffer = np.concatenate([buffer, np.empty_like(buffer)])
        wanted = min(len(buffer) - held, batch.BATCH_BYTES)
        if stop is not None:  # past its stop, a range needs only the rest of one line
            wanted = min(wanted, max(stop - position - held, 0) + (1 << 16))
        count = cast(BufferedIOBase, stream).readinto(buffer[held : held + wanted].data)
        stops = np.flatnonzero(buffer[held : held + count] == NEWLINE) + held
        held += count
        if not count:
            if held:
                yield Lines(buffer[:held], np.array([0]), np.array([held]))
            return
        if not len(stops):
            continue
        starts = np.concatenate([[0], stops[:-1] + 1])
        owned = len(starts) if stop is None else int(np.searchsorted(starts, stop - position))
        used = int(stops[owned - 1]) + 1
        yield Lines(buffer[:used], starts[:owned], stops[:owned])
        position, held = position + used, held - used
        buffer[:held] = buffer[used : used + held]
