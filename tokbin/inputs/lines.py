"""Cutting a stream into blocks of whole lines."""

from __future__ import annotations

from collections.abc import Iterator
from io import BufferedIOBase
from typing import BinaryIO, cast

import numpy as np

from tokbin import buffers, native
from tokbin.inputs import batch
from tokbin.inputs.batch import FilePart
from tokbin.native.json_lines import PADDING

TAIL_BYTES = 1 << 16


def read_lines(stream: BinaryIO, part: FilePart, *, in_ranges: bool) -> Iterator[native.Bytes]:
    """The lines that start in the part's range, or else all. Each ends in a newline.

    A block has PADDING bytes more after its lines, and is valid until the next is asked for.
    """
    stop = part.stop if in_ranges else None
    position = _first_line_from(stream, part) if part.start else stream.tell() if in_ranges else 0
    if in_ranges and not part.start:  # the first line starts at 0, even behind a byte order mark
        stop = max(part.stop, position + 1)
    buffer = buffers.take(batch.BATCH_BYTES + PADDING)
    held = 0  # the start of a line, carried over from the last read
    while stop is None or position < stop:
        wanted = batch.BATCH_BYTES
        if stop is not None:  # past its stop, a range needs only the rest of one line
            wanted = min(wanted, max(stop - position - held, 0) + TAIL_BYTES + held)
        if held + wanted + PADDING > len(buffer):
            buffer, outgrown = buffers.take(2 * (held + wanted) + PADDING), buffer
            memoryview(buffer)[:held] = memoryview(outgrown)[:held]
            buffers.give_back(outgrown)
        count = cast(BufferedIOBase, stream).readinto(memoryview(buffer)[held : held + wanted])
        if not count:
            if not held:
                break
            buffer[held], count = ord("\n"), 1
        searched, held = held, held + count
        last = -1 if stop is None else buffer.find(b"\n", min(max(stop - position - 1, searched), held), held)
        if used := (last if last >= 0 else buffer.rfind(b"\n", searched, held)) + 1:
            if used > part.max_record:
                _check_sizes(np.frombuffer(buffer, np.uint8, used), position, part)
            yield np.frombuffer(buffer, np.uint8, used + PADDING)
            position, held = position + used, held - used
            buffer.move(0, used, held)
        if held > part.max_record and (stop is None or position < stop):
            raise part.too_long("byte", position)
    buffers.give_back(buffer)


def _check_sizes(lines: native.Bytes, position: int, part: FilePart) -> None:
    bounds = np.concatenate([[0], np.flatnonzero(lines == ord("\n")) + 1])
    if (too_long := np.diff(bounds) - 1 > part.max_record).any():
        raise part.too_long("byte", position + int(bounds[too_long.argmax()]))


def _first_line_from(stream: BinaryIO, part: FilePart) -> int:
    stream.seek(part.start - 1)
    while (skipped := stream.readline(TAIL_BYTES)) and not skipped.endswith(b"\n"):
        if stream.tell() >= part.stop:
            break
    return stream.tell()
