"""A row of files, read as if they were one array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokbin.read.files import Buffer, MappedFiles, PreadFiles, RemoteFiles
from tokbin.storage import Location

Positions = NDArray[np.int64]
Access = type[MappedFiles] | type[PreadFiles] | type[RemoteFiles]


class Stream:
    def __init__(
        self, path_of: Callable[[int], Location], counts: Positions, dtype: str, access: Access
    ) -> None:
        self.dtype = np.dtype(dtype).newbyteorder("<")
        self.starts = np.concatenate([[0], np.cumsum(counts)])  # of each file, then the total
        self._stops = self.starts[1:]
        width = self._width = self.dtype.itemsize
        self._files = access(lambda file: (path_of(file), int(counts[file]) * width))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def file_of(self, position: Any) -> Any:
        return self._stops.searchsorted(position, "right")

    def spans(self, start: int, length: int) -> list[tuple[int, int, int]]:
        """The file, start and stop of each part of a stretch."""
        spans = []
        while length:
            file = int(self.file_of(start))
            offset = start - int(self.starts[file])
            count = min(length, int(self._stops[file]) - start)
            spans.append((file, offset, offset + count))
            start, length = start + count, length - count
        return spans

    def read(self, start: int, length: int) -> NDArray[Any]:
        return np.frombuffer(bytearray().join(self._files.read(self._ranges(start, length))), self.dtype)

    def windows(self, starts: Positions, length: int) -> NDArray[Any]:
        return np.frombuffer(bytearray().join(self.rows(starts, length)), self.dtype).reshape(-1, length)

    def rows(self, starts: Positions, length: int) -> list[Buffer]:
        """Each window's bytes. Joining views copies them in one C loop, which beats any numpy gather."""
        files = self.file_of(starts)
        offsets = (starts - self.starts[files]) * self._width
        size = length * self._width
        ranges = [(file, at, at + size) for file, at in zip(files.tolist(), offsets.tolist(), strict=True)]
        crossing = (self._stops[files] - starts < length).nonzero()[0].tolist()
        if not crossing:
            return self._files.read(ranges)

        owners = []
        for row in crossing:
            ranges[row], *rest = self._ranges(int(starts[row]), length)
            ranges += rest
            owners += [row] * len(rest)
        buffers = self._files.read(ranges)
        rows = buffers[: len(starts)]
        for row, buffer in zip(owners, buffers[len(starts) :], strict=True):
            rows[row] = b"".join((rows[row], buffer))
        return rows

    def _ranges(self, start: int, length: int) -> list[tuple[int, int, int]]:
        return [
            (file, first * self._width, stop * self._width) for file, first, stop in self.spans(start, length)
        ]
