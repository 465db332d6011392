"""Writing a large file at the disk's own speed, while the caller goes on working."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from tokbin import buffers

CHUNK_BYTES = 2 << 20
CHUNKS_IN_FLIGHT = 3


class DiskWriter:
    """Whole chunks go round the page cache, which costs CPU to fill and leaves the disk idle until fsync."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "xb", buffering=0)  # noqa: SIM115 - closed by close()
        self._thread = ThreadPoolExecutor(1)
        self._in_flight: deque[Future[None]] = deque()
        self._chunk = buffers.take(CHUNK_BYTES)
        self._is_direct: bool | None = None

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._chunk.write(rest[: CHUNK_BYTES - self._chunk.tell()]) :]
            if self._chunk.tell() == CHUNK_BYTES:
                if self._is_direct is None:
                    self._set_direct(True)
                self._wait(CHUNKS_IN_FLIGHT - 1)
                self._in_flight.append(self._thread.submit(self._send, self._chunk))
                self._chunk = buffers.take(CHUNK_BYTES)

    def sync(self) -> None:
        """Makes it all durable. Nothing may be written after."""
        self._wait(0)
        self._set_direct(False)  # the tail is no multiple of the disk's block
        self._send(self._chunk)
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._file.close()

    def _wait(self, most_in_flight: int) -> None:
        while len(self._in_flight) > most_in_flight:
            self._in_flight.popleft().result()

    def _send(self, chunk: mmap.mmap) -> None:
        rest = memoryview(chunk)[: chunk.tell()]
        while rest:
            try:
                rest = rest[os.write(self._file.fileno(), rest) :]
            except OSError as error:
                if not (self._is_direct and error.errno == errno.EINVAL):
                    raise
                self._set_direct(False)
        buffers.give_back(chunk)

    def _set_direct(self, wanted: bool) -> None:
        self._is_direct = False
        with suppress(OSError, AttributeError):  # not every system or file system has it
            fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_DIRECT if wanted else 0)
            self._is_direct = wanted
