"""Reading one S3 object as a file. smart_open asks again for the rest after a dropped connection."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import smart_open.s3

from tokbin.storage.s3_errors import explained

# Each range is one GET. Bounded ones spare the store from sending a tail that nobody reads.
RANGE_BYTES = 64 << 20
BUFFER_BYTES = 1 << 20  # half the CPU of smart_open's 128 KiB; at 4 MiB the copies cost several times more

logging.getLogger("smart_open").addHandler(logging.NullHandler())


class ObjectReader(io.RawIOBase):
    """`get_object` must refuse any version but one, or a reconnection could join two."""

    def __init__(self, address: object, size: int, get_object: Callable[..., dict[str, Any]]) -> None:
        self._address, self._size, self._position = address, size, 0
        client = SimpleNamespace(get_object=lambda **request: get_object(Range=request["Range"]))
        self._reader = smart_open.s3.Reader(
            "",
            str(address),
            buffer_size=BUFFER_BYTES,
            defer_seek=True,
            client=cast(Any, client),
            range_chunk_size=RANGE_BYTES,
        )

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Costs no request until the next read."""
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        with explained(self._address):
            if self._reader.tell() != self._position:
                self._reader.seek(self._position)
            # A buffer's worth at a time: asked for more, smart_open grows its buffer by copying.
            count: int = self._reader.readinto(memoryview(buffer)[:BUFFER_BYTES])
        self._position += count
        return count

    def close(self) -> None:
        self._reader.close()
        super().close()
