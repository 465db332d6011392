"""Three ways to get byte ranges out of numbered files: memory maps, pread, and range requests."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from tokbin.errors import Code, MissingFileError, StorageError, damaged
from tokbin.storage import Location, concurrently
from tokbin.storage.local import explained

# Both for the whole process, however many sources it has open.
MOST_MAPS = 16384  # Linux allows 65,530 by default
MOST_DESCRIPTORS = 16

LARGEST_GAP = 128 << 10  # reading over a gap this small is quicker than another request
LARGEST_REQUEST = 4 << 20

Buffer: TypeAlias = bytes | memoryview
Describe: TypeAlias = Callable[[int], tuple[Location, int]]  # a file's path and size
Ranges: TypeAlias = Sequence[tuple[int, int, int]]  # file, start, stop

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_MAP_FAILED = ctypes.c_void_p(-1).value
# ctypes makes a class for each array length, so all maps share one that is longer than any file.
_Span = ctypes.c_ubyte * (1 << 48)


class _Handles(dict[int, Any]):
    """Opens files on demand. Those opened longest ago are dropped, and close when their last user is done.

    It takes no lock, so a fork cannot leave one held.
    """

    def __init__(self, opener: Callable[[int], Any], in_use: deque[Any], most: int) -> None:
        self._opener, self._in_use, self._most = opener, in_use, most

    def __missing__(self, file: int) -> Any:
        handle = self[file] = self._opener(file)
        self._in_use.append((weakref.ref(self), file))
        with suppress(IndexError):
            while len(self._in_use) > self._most:
                owner, oldest = self._in_use.popleft()
                (owner() or {}).pop(oldest, None)
        return handle


_maps: deque[Any] = deque()
_descriptors: deque[Any] = deque()


class MappedFiles:
    def __init__(self, describe: Describe) -> None:
        self._views = _Handles(lambda file: _map(*describe(file)), _maps, MOST_MAPS)

    def read(self, ranges: Ranges) -> list[Buffer]:
        views = self._views
        return [views[file][start:stop] for file, start, stop in ranges]


class PreadFiles:
    def __init__(self, describe: Describe) -> None:
        self._files = _Handles(lambda file: _OpenFile(*describe(file)), _descriptors, MOST_DESCRIPTORS)

    def read(self, ranges: Ranges) -> list[Buffer]:
        return [self._files[file].read(start, stop) for file, start, stop in ranges]


@dataclass(slots=True)
class _Request:
    file: int
    start: int
    stop: int
    indexes: list[int]  # of the ranges that it serves


class RemoteFiles:
    def __init__(self, describe: Describe) -> None:
        self._describe = describe

    def read(self, ranges: Ranges) -> list[Buffer]:
        buffers: list[Buffer] = [b""] * len(ranges)

        def fetch(request: _Request) -> None:
            path, size = self._describe(request.file)
            with _expected(path):
                data, found = path.read_range(request.start, request.stop)
            _check_size(path, found, size)
            for index in request.indexes:  # copied out, so that the gaps are freed
                _, start, stop = ranges[index]
                buffers[index] = data[start - request.start : stop - request.start]

        concurrently(fetch, _requests_for(ranges))
        return buffers


def _requests_for(ranges: Ranges) -> list[_Request]:
    """Ranges that lie close together share one."""
    requests: list[_Request] = []
    for index in sorted(range(len(ranges)), key=ranges.__getitem__):
        file, start, stop = ranges[index]
        last = requests[-1] if requests and requests[-1].file == file else None
        if last and start - last.stop <= LARGEST_GAP and stop - last.start <= LARGEST_REQUEST:
            last.stop = max(last.stop, stop)
            last.indexes.append(index)
        else:
            requests.append(_Request(file, start, stop, [index]))
    return requests


class _OpenFile:
    def __init__(self, path: Location, size: int) -> None:
        self._path = path
        with _expected(path), explained(path):
            self.descriptor = os.open(str(path), os.O_RDONLY)
            self.close = weakref.finalize(self, os.close, self.descriptor)
            _check_size(path, os.fstat(self.descriptor).st_size, size)

    def read(self, start: int, stop: int) -> bytes:
        data = b""
        while start + len(data) < stop:  # one call gives 2 GiB at most
            try:
                more = os.pread(self.descriptor, stop - start - len(data), start + len(data))
            except OSError:
                with explained(self._path):
                    raise
            if not more:
                raise damaged(self._path, "it has become shorter since it was opened")
            data += more
        return data


def _map(path: Location, size: int) -> memoryview:
    """By libc, since before Python 3.13 `mmap.mmap` holds a descriptor for as long as the map."""
    file = _OpenFile(path, size)
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.descriptor, 0)
    why = os.strerror(ctypes.get_errno())
    file.close()
    if address == _MAP_FAILED:
        raise StorageError(Code.STORAGE_FAILED, f"cannot map {path}", why, "open the source with mmap=False")
    span = _Span.from_address(address)
    weakref.finalize(span, _libc.munmap, address, size).atexit = False
    return memoryview(span).cast("B")[:size].toreadonly()


@contextmanager
def _expected(path: Location) -> Iterator[None]:
    try:
        yield
    except MissingFileError:
        raise damaged(path, "meta.json names it, but it is not there") from None


def _check_size(path: Location, found: int, size: int) -> None:
    if found != size:
        raise damaged(path, f"it has {found:,} bytes, and meta.json says {size:,}")
