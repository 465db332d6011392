"""JSON Lines. `parse_line` defines the result; the kernel takes the lines on which it cannot differ."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from tokbin import native
from tokbin.format.settings import Settings
from tokbin.inputs.batch import INVALID_UTF8, Batch, FilePart
from tokbin.inputs.compression import decompressed
from tokbin.inputs.lines import read_lines
from tokbin.native import json_lines
from tokbin.native.strings import Strings, to_utf8

_JSON_TYPES = {dict: "an object", list: "a list", bool: "true or false", str: "a string", type(None): "null"}


class _Integer(str):
    """Kept as written: int() refuses more than 4,300 digits, and an id must not be rounded."""


class Unusable(Exception):
    """Holds a reason and a detail. Both are stored, so neither may quote a library's wording."""


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Batch]:
    with decompressed(stored, part) as stream:
        if stream is not stored and part.start:
            return  # a compressed file belongs to its first range
        place = 0
        for block in read_lines(stream, part.start, part.stop) if stream is stored else read_lines(stream):
            end = (
                place + int(np.count_nonzero(block[: -json_lines.PADDING] == ord("\n")))
                if place < part.done
                else None
            )
            batch = Batch.nothing(end) if end and end <= part.done else _parse_block(block, place, settings)
            place = batch.end
            yield batch


def parse_line(line: memoryview, field: str, *, integers: bool = False) -> bytes | None:
    """The record's text in UTF-8: empty if it is null, and None for a blank line."""
    if bytes(line[:3]) == codecs.BOM_UTF8:
        line = line[3:]
    try:
        text = _text_of(str(line, "utf-8"), field, integers)
    except UnicodeDecodeError:
        # Bad bytes matter only where they are in the text, which then depends on how they are decoded.
        text = _text_of(str(line, "utf-8", "replace"), field, integers)
        if text != _text_of(str(line, "utf-8", "surrogateescape"), field, integers):
            raise Unusable(*INVALID_UTF8) from None
    return None if text is None else to_utf8(text)


def _text_of(line: str, field: str, integers: bool) -> str | None:
    if not line or line.isspace():
        return None
    try:
        record = json.loads(line, parse_int=_Integer)
    except (ValueError, RecursionError):
        raise Unusable("bad-json", "the line is not one valid JSON value") from None
    if not isinstance(record, dict):
        raise Unusable("not-an-object", f"the line holds {_type_of(record)}, not an object")
    if field not in record:
        fields = ", ".join(map(repr, list(record)[:20]))[:500] or "none"
        raise Unusable("no-field", f"no field {field!r}; its fields are {fields}")
    text = record[field]
    if text is not None and type(text) not in (str, _Integer if integers else str):
        raise Unusable("not-text", f"{field!r} is {_type_of(text)}, not text")
    return text or ""


def _type_of(value: object) -> str:
    return _JSON_TYPES.get(type(value), "a number")


def _parse_block(block: native.Bytes, first_place: int, settings: Settings) -> Batch:
    texts, faults = _take_field(block, settings.field, integers=False)
    ids = _take_field(block, settings.id_field, integers=True)[0] if settings.id_field else None
    return Batch.of(texts, first_place, faults, ids)


def _take_field(
    block: native.Bytes, field: str, *, integers: bool
) -> tuple[Strings, dict[int, tuple[str, str] | None]]:
    data, offsets, lines = json_lines.scan(block, field, integers=integers)
    texts = Strings(data, offsets)
    parsed: dict[int, bytes] = {}
    faults: dict[int, tuple[str, str] | None] = {}
    for index in (*np.flatnonzero(texts.lengths == 0).tolist(), *texts.invalid()):
        try:
            if (
                text := parse_line(block[lines[index] : lines[index + 1]].data, field, integers=integers)
            ) is None:
                faults[index] = None
        except Unusable as fault:
            text, faults[index] = None, fault.args
        parsed[index] = text or b""
    return texts.replaced(parsed), faults
