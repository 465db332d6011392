"""Cutting a stream into blocks of whole lines."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from io import BufferedIOBase
from typing import BinaryIO, cast

import numpy as np

from tokbin import native
from tokbin.inputs import batch
from tokbin.native.json_lines import PADDING

TAIL_BYTES = 1 << 16


def read_lines(stream: BinaryIO, start: int = 0, stop: int | None = None) -> Iterator[native.Bytes]:
    """The lines whose first byte lies in start to stop, each ending in a newline.

    A block has PADDING bytes more after its lines, and is valid until the next is asked for.
    """
    position = _first_line_from(stream, start, stop) if start else 0
    buffer = _buffer(2 * batch.BATCH_BYTES)
    held = 0  # the start of a line, carried over from the last read
    while stop is None or position < stop:
        wanted = batch.BATCH_BYTES
        if stop is not None:  # past its stop, a range needs only the rest of one line
            wanted = min(wanted, max(stop - position - held, 0) + TAIL_BYTES + held)
        if held + wanted + PADDING > len(buffer):
            buffer, outgrown = _buffer(4 * (held + wanted)), buffer
            memoryview(buffer)[:held] = memoryview(outgrown)[:held]
            del outgrown
        count = cast(BufferedIOBase, stream).readinto(memoryview(buffer)[held : held + wanted])
        if not count:
            if not held:
                return
            buffer[held], count = ord("\n"), 1
        searched, held = held, held + count
        last = -1 if stop is None else buffer.find(b"\n", min(max(stop - position - 1, searched), held), held)
        if used := (last if last >= 0 else buffer.rfind(b"\n", searched, held)) + 1:
            yield np.frombuffer(buffer, np.uint8, used + PADDING)
            position, held = position + used, held - used
            buffer.move(0, used, held)


def _buffer(size: int) -> mmap.mmap:
    """Unlike a bytearray it is not cleared, so only the part that is used costs time and memory."""
    return mmap.mmap(-1, size + PADDING, flags=mmap.MAP_PRIVATE)


def _first_line_from(stream: BinaryIO, start: int, stop: int | None) -> int:
    stream.seek(start - 1)
    while (skipped := stream.readline(TAIL_BYTES)) and not skipped.endswith(b"\n"):
        if stop is not None and stream.tell() >= stop:
            break
    return stream.tell()
