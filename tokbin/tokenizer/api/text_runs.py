"""A caller's texts, a list or an Arrow array, cut into runs that one encoder takes at a time."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, DataError, bad_argument
from tokbin.native.strings import Strings, to_utf8

# About a millisecond of work: enough to repay a thread, and still in the CPU's cache once it is UTF-8.
RUN_SIZE = 1 << 19

Run = list[str] | Strings


def runs_of(texts: Any) -> list[Run]:
    if not is_arrow(texts):
        texts = as_list(texts)
        if set(map(type, texts)) - {str}:
            for index, text in enumerate(texts):
                check(text, f"text {index} of the batch")
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        return [texts[start:stop] for start, stop in _cuts(sizes)]
    runs: list[Run] = []
    for chunk in getattr(texts, "chunks", [texts]):
        strings = _strings(chunk, first=sum(map(len, runs)))
        runs += [strings.between(start, stop) for start, stop in _cuts(strings.lengths)]
    return runs


def is_arrow(texts: object) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(texts, arrow.Array | arrow.ChunkedArray)


def as_list(texts: Any) -> list[Any]:
    if isinstance(texts, str | bytes | dict) or not isinstance(texts, Iterable):
        raise bad_argument("texts", type(texts), "a list of str, or an Arrow array of strings")
    return list(texts.to_pylist() if is_arrow(texts) else texts)  # type: ignore[attr-defined]


def check(text: object, name: str = "the text") -> None:
    if not isinstance(text, str):
        raise bad_argument(name, type(text), "a str")


def utf8(run: Run) -> Strings:
    if isinstance(run, Strings):
        return run
    try:
        return Strings.of(list(map(str.encode, run)))
    except UnicodeEncodeError:
        return Strings.of([to_utf8(text)[0] for text in run])


def _cuts(sizes: NDArray[Any]) -> Iterable[tuple[int, int]]:
    if sizes.sum() <= RUN_SIZE:
        return [(0, len(sizes))] if len(sizes) else []
    run_of = (np.cumsum(sizes) - sizes) // RUN_SIZE
    return pairwise([0, *(np.flatnonzero(np.diff(run_of)) + 1).tolist(), len(sizes)])


def _strings(array: Any, first: int) -> Strings:
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if str(array.type) in ("string_view", "binary_view"):
        array = array.cast(pa.large_binary())
    if str(array.type).removeprefix("large_") not in ("string", "binary"):
        raise bad_argument("the Arrow array's type", str(array.type), "string or binary")
    if not len(array):
        return Strings.of([])
    _, offsets, data = array.buffers()
    width: Any = np.int64 if str(array.type).startswith("large_") else np.int32
    bounds = np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :]
    strings = Strings(np.frombuffer(data or b"", np.uint8), bounds)
    if array.null_count:
        index = array.is_null().index(True).as_py()
        raise _unusable(first + index, "it is null", 'use fill_null("") or drop_null()')
    for index in strings.invalid():
        raise _unusable(first + index, "it is not valid UTF-8", "decode it with its own encoding first")
    return strings


def _unusable(index: int, why: str, fix: str) -> DataError:
    return DataError(Code.BAD_TEXT, f"cannot encode text {index} of the batch", why, fix)
