"""A JSON array, or objects that span lines, rewritten as JSON Lines. Only the brackets are looked at."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tokbin import native
from tokbin.errors import Code, DataError
from tokbin.inputs.batch import FETCH_AGAIN
from tokbin.inputs.json_record import DEEPEST

Places = NDArray[np.intp]

_QUOTE, _BACKSLASH, _COMMA, _NEWLINE, _SPACE = b'"\\,\n '
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
# A tab, like a newline, is white space outside a string and an error inside one.
_NEWLINE_TO_TAB = bytes.maketrans(b"\n", b"\t")


def items_as_lines(chunks: Iterator[bytes], path: object, *, is_array: bool) -> Iterator[bytes]:
    """A line for each item. Arrays that follow one another count as one."""
    in_string, depth, held = False, 0, b""
    for chunk in chunks:
        text = held + chunk.translate(_NEWLINE_TO_TAB)
        # A backslash waits for the byte that it escapes.
        whole = len(text) - (len(text) - len(text.rstrip(b"\\"))) % 2
        data, held = np.frombuffer(text, np.uint8, whole).copy(), text[whole:]
        marks, in_string = _outside_strings(data, in_string)
        steps = _STEPS[data[marks]]
        depths = depth + np.cumsum(steps, dtype=np.int64)
        depth = int(depths[-1]) if len(depths) else depth
        if depths.min(initial=0) < 0:
            raise not_json(path, "it closes a bracket that was never opened")
        if depths.max(initial=0) > DEEPEST + is_array:
            raise not_json(path, f"it is nested more than {DEEPEST} deep")
        if is_array:
            data[marks[(depths == 1) & (data[marks] == ord("[")) & (steps == 1)]] = _SPACE
            ends = ((depths == 1) & (steps == 0)) | ((depths == 0) & (data[marks] == ord("]")))
            data[marks[ends]] = _NEWLINE
        else:
            data = np.insert(data, marks[(depths == 0) & (steps == -1)] + 1, _NEWLINE)
        yield data.tobytes()
    if depth or in_string or held:
        why = "it is truncated, or a quote or bracket in it is never closed"
        fix = f"{FETCH_AGAIN}. If it is not UTF-8, pass --encoding"
        raise DataError(Code.TRUNCATED_INPUT, f"{path}: the JSON ends early", why, fix)


def not_json(place: object, why: str) -> DataError:
    """Unlike a line, a broken item cannot be skipped: there is no telling how many others it swallowed."""
    fix = "mend it; `python -m json.tool` finds the place. If it is not UTF-8, pass --encoding"
    return DataError(Code.UNREADABLE_INPUT, f"{place}: the JSON is broken", why, fix)


def _outside_strings(data: native.Bytes, in_string: bool) -> tuple[Places, bool]:
    """The places of brackets and commas that are not in a string, and whether the data ends in one."""
    is_quote = data == _QUOTE
    backslashes = np.flatnonzero(data == _BACKSLASH)
    run_starts = np.maximum.accumulate(np.where(np.diff(backslashes, prepend=-2) > 1, backslashes, 0))
    is_quote[backslashes[(backslashes - run_starts) % 2 == 0] + 1] = False

    folded = data | 0x20
    marks = np.flatnonzero(is_quote | (folded == ord("{")) | (folded == ord("}")) | (data == _COMMA))
    quotes = is_quote[marks]
    inside = np.logical_xor.accumulate(quotes) ^ in_string
    return marks[~quotes & ~inside], bool(inside[-1]) if len(inside) else in_string
