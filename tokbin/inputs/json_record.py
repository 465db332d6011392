"""One line of JSON Lines. This defines the result; the kernel takes the lines on which it cannot differ."""

from __future__ import annotations

import codecs
import json
import math
import re
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tokbin.format.skips import MOST_KEY_CHARACTERS, Fault
from tokbin.inputs.reader import INVALID_UTF8, find_step
from tokbin.native.strings import to_utf8

DEEPEST = 256  # well inside Python's recursion limit, so that no result depends on the caller's stack

_JSON_TYPES = {dict: "object", list: "array", bool: "boolean", str: "string", type(None): "null"}
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_CHUNK = 1 << 20
_GARBLED = Fault.of("line-not-utf8")


class _Integer(str):
    """Kept as written: int() refuses more than 4,300 digits, and an id must not be rounded."""


_DECODER = json.JSONDecoder(parse_int=_Integer)


class Unusable(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Text(NamedTuple):
    data: bytes  # empty if it is null
    lone_surrogates: int
    is_respelled: bool


def parse_line(line: bytes, field: str, *, integers: bool = False, nan_is_null: bool = True) -> Text | None:
    """None for a blank line."""
    line = line.removeprefix(codecs.BOM_UTF8)  # files that were joined have one each
    if _is_too_deep(line):
        raise Unusable(Fault.of("too-deep", limit=DEEPEST))
    try:
        found = _field_of(line.decode(), field, integers, nan_is_null)
    except UnicodeDecodeError:
        # Bad bytes matter only where they are in the text, which then depends on how they are decoded.
        try:
            found = _field_of(line.decode(errors="replace"), field, integers, nan_is_null)
        except Unusable as error:
            raise Unusable(_GARBLED if error.fault.reason == "bad-json" else INVALID_UTF8) from None
        if found != _field_of(line.decode(errors="surrogateescape"), field, integers, nan_is_null):
            raise Unusable(INVALID_UTF8) from None
    return None if found is None else Text(*to_utf8(found[0]), found[1])


def is_malformed(fault: Fault) -> bool:
    """As opposed to valid JSON that holds no usable text."""
    return fault.reason in ("bad-json", "too-deep") or fault == _GARBLED


def _is_too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= DEEPEST:
        return False
    brackets = np.frombuffer(_STRING.sub(b"", line).translate(None, _NOT_BRACKETS), np.uint8)
    depth = 0
    for start in range(0, len(brackets), _CHUNK):
        opens = brackets[start : start + _CHUNK] & 2  # [ and { have bit 1
        depths = depth + np.cumsum(np.where(opens, 1, -1))
        if depths.max() > DEEPEST:
            return True
        depth = depths[-1]
    return False


def _field_of(line: str, field: str, integers: bool, nan_is_null: bool) -> tuple[str, bool] | None:
    if not line or line.isspace():
        return None
    try:
        value = _DECODER.decode(line)
    except (ValueError, RecursionError):
        raise Unusable(Fault.of("cr-only" if "}\r{" in line else "not-json")) from None
    if not isinstance(value, dict):
        raise Unusable(Fault.of("not-an-object", type=_type_of(value)))
    value, is_respelled = _follow(value, field)
    if nan_is_null and isinstance(value, float) and math.isnan(value):  # a missing text, from pandas
        value = None
    if isinstance(value, dict):
        raise Unusable(Fault.of("object-for-text", field=field, keys=_keys(value)))
    if value is not None and type(value) not in (str, _Integer if integers else str):
        raise Unusable(Fault.of("not-text", field=field, type=_type_of(value)))
    return str(value or ""), is_respelled


def _follow(record: dict[str, Any], field: str) -> tuple[object, bool]:
    value: Any = record
    rest: str | None = field
    is_respelled, parent = False, None
    while rest is not None and value is not None:
        if not isinstance(value, dict) or not (step := find_step(value, rest)):
            if parent is None:
                raise Unusable(Fault.of("no-field", field=field, keys=_keys(value)))
            raise Unusable(Fault.of("no-inner-field", field=field, parent=parent, keys=_keys(value)))
        value, rest, parent = value[step.key], step.rest, step.key
        is_respelled |= step.is_respelled
    return value, is_respelled


def _keys(value: object) -> list[str]:
    """As many as a sentence would show."""
    keys, room = [], MOST_KEY_CHARACTERS
    for key in islice(value, 20) if isinstance(value, dict) else ():
        if room > 0:
            keys.append(key[:MOST_KEY_CHARACTERS])
        room -= len(key)
    return keys


def _type_of(value: object) -> str:
    return _JSON_TYPES.get(type(value), "number")
