"""Small streams that others are built from."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, cast

from tokbin.inputs import batch


def chunks_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(partial(stream.read, batch.BATCH_BYTES), b"")


def with_whole_crlf(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, with no cut between a CR and its LF."""
    held = b""
    for chunk in chunks:
        chunk = held + chunk
        chunk, held = (chunk[:-1], b"\r") if chunk.endswith(b"\r") else (chunk, b"")
        yield chunk
    yield held


def stream_of(chunks: Iterator[bytes], then: BinaryIO | None = None) -> BinaryIO:
    """Reads the chunks, and then what is left of a stream."""
    return cast(BinaryIO, io.BufferedReader(_Chunks(chunks, then)))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], then: BinaryIO | None) -> None:
        self._chunks, self._then, self._left = filter(None, chunks), then, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        if not self._left and self._then:
            return cast(io.BufferedIOBase, self._then).readinto(buffer)
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count
