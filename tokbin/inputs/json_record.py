"""One line of JSON Lines. This defines the result; the kernel takes the lines on which it cannot differ."""

from __future__ import annotations

import codecs
import json
import re
from typing import Any, NamedTuple

import numpy as np

from tokbin.inputs.batch import INVALID_UTF8
from tokbin.inputs.fields import find_step
from tokbin.native.strings import to_utf8

DEEPEST = 256  # well inside Python's recursion limit, so that no result depends on the caller's stack

_JSON_TYPES = {dict: "an object", list: "a list", bool: "true or false", str: "a string", type(None): "null"}
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_CHUNK = 1 << 20
_GARBLED = ("invalid-utf8", "the record is neither JSON nor UTF-8, so it may be in a legacy encoding")


class _Integer(str):
    """Kept as written: int() refuses more than 4,300 digits, and an id must not be rounded."""


class Unusable(Exception):
    """Holds a reason and a detail. Both are stored, so neither may quote a library's wording."""


class Record(NamedTuple):
    text: bytes  # empty if it is null
    lone_surrogates: int
    is_respelled: bool


def parse_line(line: bytes, field: str, *, integers: bool = False) -> Record | None:
    """None for a blank line."""
    line = line.removeprefix(codecs.BOM_UTF8)  # files that were joined have one each
    if _is_too_deep(line):
        raise Unusable("too-deep", f"the record is nested more than {DEEPEST} deep")
    try:
        found = _field_of(line.decode(), field, integers)
    except UnicodeDecodeError:
        # Bad bytes matter only where they are in the text, which then depends on how they are decoded.
        try:
            found = _field_of(line.decode(errors="replace"), field, integers)
        except Unusable as fault:
            is_broken = fault.args[0] == "bad-json"
            raise Unusable(*(_GARBLED if is_broken else INVALID_UTF8)) from None
        if found != _field_of(line.decode(errors="surrogateescape"), field, integers):
            raise Unusable(*INVALID_UTF8) from None
    return None if found is None else Record(*to_utf8(found[0]), found[1])


def is_malformed(reason: str, detail: str) -> bool:
    """As opposed to valid JSON that holds no usable text."""
    return reason in ("bad-json", "too-deep") or (reason, detail) == _GARBLED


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


def _field_of(line: str, field: str, integers: bool) -> tuple[str, bool] | None:
    if not line or line.isspace():
        return None
    try:
        value = json.loads(line, parse_int=_Integer)
    except (ValueError, RecursionError):
        raise Unusable("bad-json", _why_not_json(line)) from None
    if not isinstance(value, dict):
        raise Unusable("not-an-object", f"the record is {_type_of(value)}, not an object")
    value, is_respelled = _follow(value, field)
    if value is not None and type(value) not in (str, _Integer if integers else str):
        inside = f"; its fields are {_names(value)}" if isinstance(value, dict) else ""
        raise Unusable("not-text", f"{field!r} is {_type_of(value)}, not text{inside}")
    return str(value or ""), is_respelled


def _follow(record: dict[str, Any], field: str) -> tuple[object, bool]:
    value: Any = record
    rest: str | None = field
    is_respelled, place = False, "its fields"
    while rest is not None and value is not None:
        if not isinstance(value, dict) or not (step := find_step(value, rest)):
            raise Unusable("no-field", f"no field {field!r}; {place} are {_names(value)}")
        value, rest, place = value[step.key], step.rest, f"those of {step.key!r}"
        is_respelled |= step.is_respelled
    return value, is_respelled


def _why_not_json(line: str) -> str:
    if "}\r{" in line:
        return "the lines end in CR alone, where JSON Lines needs LF or CRLF"
    return "the record is not one valid JSON value"


def _names(value: object) -> str:
    return ", ".join(map(repr, list(value)[:20]))[:500] if value and isinstance(value, dict) else "none"


def _type_of(value: object) -> str:
    return _JSON_TYPES.get(type(value), "a number")
