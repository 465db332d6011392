"""Large buffers, kept from one use to the next, since fresh pages cost more than parsing what fills them."""

import mmap
from collections import deque
from contextlib import suppress

PAGE_BYTES = 2 << 20

# For a chunk on its way to disk, for a batch, and for a batch with a very long document.
_idle: dict[int, deque[mmap.mmap]] = {
    megabytes << 20: deque(maxlen=most_kept) for megabytes, most_kept in ((2, 32), (16, 16), (64, 4))
}


def take(size: int) -> mmap.mmap:
    """At least that long, page-aligned, and with any content. Each huge page that is touched costs memory."""
    size = next((kept for kept in _idle if kept >= size), size)
    with suppress(LookupError):
        return _idle[size].pop()
    try:
        buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:  # which callers would blame on the file in hand
        raise MemoryError(f"cannot map {size:,} bytes: {error.strerror}") from None
    with suppress(AttributeError, OSError):  # not every system has them
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def give_back(buffer: mmap.mmap) -> None:
    """Nothing may look into it after this. One that is never given back is simply freed."""
    if len(buffer) in _idle:
        buffer.seek(0)
        _idle[len(buffer)].append(buffer)


def free_idle() -> None:
    for buffers in _idle.values():
        buffers.clear()
