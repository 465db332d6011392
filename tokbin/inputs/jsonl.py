"""JSON Lines. `parse_line` defines the result; pyarrow is used only where it cannot differ."""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.json

from tokbin.format.settings import Settings
from tokbin.inputs.batch import Batch, Dropped, FilePart, strings
from tokbin.inputs.compression import decompressed
from tokbin.inputs.lines import Lines, read_lines

LONGEST_LINE_FOR_PYARROW = 990_000  # it refuses a record of a million bytes

_JSON_TYPES = {dict: "an object", list: "a list", bool: "true or false", str: "a string", type(None): "null"}


class Unusable(Exception):
    """Holds a reason and a detail. Both are stored, so neither may quote a library's wording."""


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Batch]:
    with decompressed(stored, part) as stream:
        if stream is not stored and part.start:
            return  # a compressed file belongs to its first range
        place = 0
        for block in read_lines(stream, part.start, part.stop) if stream is stored else read_lines(stream):
            for lines in _apart_from_long_lines(block):
                end = place + len(lines.starts)
                if end <= part.done:
                    yield Batch.nothing(end)
                else:
                    yield _parse_block(lines, place, settings) or _parse_each(lines, place, settings)
                place = end


def parse_line(line: memoryview, settings: Settings) -> bytes | None:
    """The record's text in UTF-8: empty if it is null, and None for a blank line."""
    if bytes(line[:3]) == codecs.BOM_UTF8:
        line = line[3:]
    try:
        text = _text_of(str(line, "utf-8"), settings)
    except UnicodeDecodeError:
        # Bad bytes matter only where they are in the text, which then depends on how they are decoded.
        text = _text_of(str(line, "utf-8", "replace"), settings)
        if text != _text_of(str(line, "utf-8", "surrogateescape"), settings):
            raise Unusable("invalid-utf8", "the text is not valid UTF-8") from None
    try:
        return None if text is None else text.encode()
    except UnicodeEncodeError as error:  # an escape that is half of a surrogate pair becomes U+FFFD
        return error.object.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace").encode()


def _text_of(line: str, settings: Settings) -> str | None:
    if not line or line.isspace():
        return None
    try:
        record = json.loads(line, parse_int=float)  # int() refuses more than 4,300 digits
    except (ValueError, RecursionError):
        raise Unusable("bad-json", "the line is not one valid JSON value") from None
    if not isinstance(record, dict):
        raise Unusable("not-an-object", f"the line holds {_type_of(record)}, not an object")
    if settings.field not in record:
        fields = ", ".join(map(repr, list(record)[:20]))[:500] or "none"
        raise Unusable("no-field", f"no field {settings.field!r}; its fields are {fields}")
    text = record[settings.field]
    if text is not None and not isinstance(text, str):
        raise Unusable("not-text", f"{settings.field!r} is {_type_of(text)}, not text")
    return text or ""


def _type_of(value: object) -> str:
    return _JSON_TYPES.get(type(value), "a number")


def _apart_from_long_lines(block: Lines) -> Iterator[Lines]:
    long = np.flatnonzero(block.stops - block.starts > LONGEST_LINE_FOR_PYARROW)
    for first, stop in pairwise(sorted({0, *long, *(long + 1), len(block.starts)})):
        yield Lines(block.data, block.starts[first:stop], block.stops[first:stop])


def _parse_each(lines: Lines, first_place: int, settings: Settings) -> Batch:
    texts, places, dropped = [], [], []
    for index in range(len(lines.starts)):
        try:
            if (text := parse_line(lines.line(index), settings)) is not None:
                texts.append(text)
                places.append(first_place + index)
        except Unusable as fault:
            dropped.append(Dropped(first_place + index, *fault.args))
    return Batch.of(strings(texts), np.array(places, np.int64), first_place + len(lines.starts), dropped)


def _parse_block(lines: Lines, first_place: int, settings: Settings) -> Batch | None:
    """None where the block needs `_parse_each`.

    pyarrow is stricter than `parse_line`, but ignores line ends. A "}" and a "{" with only a line end between
    them cannot be inside a value, so if each line has that shape and the counts agree, each is one record.
    """
    data, starts = lines.data, lines.starts
    stops = lines.stops - (data[np.maximum(lines.stops - 1, 0)] == ord("\r"))
    filled = np.flatnonzero(stops > starts)
    if stops[0] - starts[0] > LONGEST_LINE_FOR_PYARROW:
        return None
    if not (np.all(data[starts[filled]] == ord("{")) and np.all(data[stops[filled] - 1] == ord("}"))):
        return None
    try:
        column = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(data[starts[0] : lines.stops[-1] + 1])),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema([(settings.field, pa.string())]), False, "ignore"),
        ).column(0)
        texts = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if len(texts) != len(filled):
            return None
        if texts.null_count:  # pyarrow gives null for a missing field too
            for index in filled[texts.is_null().to_numpy(zero_copy_only=False)]:
                parse_line(lines.line(index), settings)
    except (pa.ArrowException, Unusable):
        return None
    return Batch.of(texts, filled + first_place, first_place + len(starts))
