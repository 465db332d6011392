"""Memory maps that hold no file descriptor, in one bounded cache for the process.

Before Python 3.13 `mmap.mmap` keeps a descriptor open, so thousands of shards would exhaust them.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref

from tokbin.errors import Code, StorageError

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (
    ctypes.c_void_p,
    ctypes.c_size_t,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_int,
    ctypes.c_int64,
)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_FAILED = ctypes.c_void_p(-1).value
# ctypes makes a class for each array length, so all maps share one that is longer than any file.
_Span = ctypes.c_ubyte * (1 << 48)


def map_file(descriptor: int, size: int, path: object) -> memoryview:
    """The file is unmapped when the last view of it goes."""
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        why = os.strerror(ctypes.get_errno())
        raise StorageError(Code.STORAGE_FAILED, f"cannot map {path}", why, "raise the limit on address space")
    span = _Span.from_address(address)
    weakref.finalize(span, _libc.munmap, address, size).atexit = False
    return memoryview(span).cast("B")[:size].toreadonly()
