"""A row of files, read as if they were one array."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import MissingFileError, damaged
from tokbin.read.mapped import map_file
from tokbin.storage import Location
from tokbin.storage.local import explained

MOST_MAPS = 16384  # for the process; Linux allows 65,530 by default

_maps_in_use: deque[tuple[dict[int, memoryview], int]] = deque()


class Stream:
    def __init__(self, path_of: Callable[[int], Location], counts: NDArray[np.int64], dtype: str) -> None:
        self.dtype = np.dtype(dtype).newbyteorder("<")
        self.starts = np.concatenate([[0], np.cumsum(counts)])  # of each file, then the total
        self._path_of = path_of
        self._maps: dict[int, memoryview] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __del__(self) -> None:
        self._maps.clear()

    def file_of(self, position: Any) -> Any:
        """Of several files that start there, the last: the others are empty."""
        return self.starts.searchsorted(position, "right") - 1

    def read(self, start: int, length: int) -> NDArray[Any]:
        return np.frombuffer(bytearray().join(self._pieces(start, length)), self.dtype)

    def _pieces(self, start: int, length: int) -> list[memoryview]:
        pieces, width = [], self.dtype.itemsize
        while length:
            file = int(self.file_of(start))
            offset = start - int(self.starts[file])
            count = min(length, int(self.starts[file + 1]) - start)
            pieces.append(
                (self._maps.get(file) or self._map(file))[offset * width : (offset + count) * width]
            )
            start, length = start + count, length - count
        return pieces

    def _map(self, file: int) -> memoryview:
        path, size = self._path_of(file), int(self.starts[file + 1] - self.starts[file]) * self.dtype.itemsize
        try:
            with explained(path), open(str(path), "rb", buffering=0) as opened:
                if (found := os.fstat(opened.fileno()).st_size) != size:
                    raise damaged(path, f"it has {found:,} bytes, and meta.json says {size:,}")
                view = self._maps[file] = map_file(opened.fileno(), size, path)
        except MissingFileError:
            raise damaged(path, "meta.json names it, but it is not there") from None
        _maps_in_use.append((self._maps, file))
        with suppress(IndexError):
            while len(_maps_in_use) > MOST_MAPS:
                maps, oldest = _maps_in_use.popleft()
                maps.pop(oldest, None)
        return view
