"""The kernel's reader of JSON Lines."""

from __future__ import annotations

import weakref

import numpy as np
from numpy.typing import NDArray

from tokbin import buffers, native

PADDING = 128  # the kernel reads and writes whole blocks, and so a little past the end


def scan(
    padded: native.Bytes, field: str, *, integers: bool = False
) -> tuple[native.Bytes, NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Takes a string field from each line. `padded` is lines that end in a newline, then PADDING more bytes.

    Gives the texts, their offsets, the lines' offsets, and the lines whose key is spelled otherwise.
    A line that the kernel does not vouch for has an empty text; without the kernel, all have.
    The texts are not checked for UTF-8.
    With `integers`, a whole number counts as the string of its digits.
    """
    texts = _uninitialised(len(padded))
    if native.AVAILABLE:
        import tokbin.native._kernel as _kernel

        return texts, *_kernel.scan_json_lines(
            padded, field.encode(), integers, texts, native.force_portable()
        )
    lines = np.concatenate([[0], np.flatnonzero(padded[:-PADDING] == ord("\n")) + 1])
    return texts, np.zeros_like(lines), lines, lines[:0]


def _uninitialised(size: int) -> native.Bytes:
    if size < buffers.PAGE_BYTES:  # a thousand small batches may be waiting
        return np.empty(size, np.uint8)
    array = np.frombuffer(buffer := buffers.take(size), np.uint8, size)
    # Each view of the array keeps it alive. At exit, a daemon thread may still have one.
    weakref.finalize(array, buffers.give_back, buffer).atexit = False
    return array
