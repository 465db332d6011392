"""JSON in any layout, told by its content: a record a line, an array, or indented objects."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from tokbin import native
from tokbin.format import file_types
from tokbin.format.manifest import LONE_SURROGATE, RESPELLED_FIELD
from tokbin.format.settings import Settings
from tokbin.inputs.batch import Batch, Faults, FilePart, PerDocument
from tokbin.inputs.content import content_of
from tokbin.inputs.json_items import items_as_lines, not_json
from tokbin.inputs.json_record import Unusable, is_malformed, parse_line
from tokbin.inputs.lines import read_lines
from tokbin.inputs.streams import chunks_of, stream_of
from tokbin.native import json_lines
from tokbin.native.strings import Strings

_ARRAY = re.compile(rb"\s*\[\s*(\{|\]\s*$)")
_LIST_THEN_OBJECT = re.compile(rb"\s*\[[^\n]*\][ \t\r]*\n\s*\{")
_INDENTED = re.compile(rb'\s*\{[ \t\r]*\n\s*"')


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Batch]:
    with content_of(stored, part, settings) as (stream, head, is_stored):
        # In JSON Lines, a list is more likely one bad record.
        is_json = file_types.format_of(part.location.name, settings) == "json"
        is_array = head.lstrip().startswith(b"[") if is_json else bool(_ARRAY.match(head))
        is_array = is_array and not _LIST_THEN_OBJECT.match(head)
        has_items = is_array or _INDENTED.match(head)
        if has_items:
            stream = stream_of(items_as_lines(chunks_of(stream), part.location, is_array=is_array))
        in_ranges = is_stored and not has_items
        if part.start and not in_ranges:
            return  # the file belongs to its first range
        place = 0
        for block in read_lines(stream, part, in_ranges=in_ranges):
            batch = _passed_over(block, place, part.done) or _parse_block(block, place, settings)
            for broken in batch.dropped if has_items else ():
                if is_malformed(broken.reason, broken.detail):
                    raise not_json(f"{part.location}, item {broken.place + 1}", broken.detail)
            place = batch.end
            yield batch


def _passed_over(block: native.Bytes, place: int, done: int) -> Batch | None:
    if place >= done:
        return None
    end = place + int(np.count_nonzero(block[: -json_lines.PADDING] == ord("\n")))
    return Batch.nothing(end) if end <= done else None


def _parse_block(block: native.Bytes, first_place: int, settings: Settings) -> Batch:
    texts, faults, counts = _take_field(block, settings.field, integers=False)
    ids = _take_field(block, settings.id_field, integers=True)[0] if settings.id_field else None
    return Batch.of(texts, first_place, faults, ids, counts)


def _take_field(block: native.Bytes, field: str, *, integers: bool) -> tuple[Strings, Faults, PerDocument]:
    data, offsets, lines, respelled = json_lines.scan(block, field, integers=integers)
    texts = Strings(data, offsets)
    counts = {kind: np.zeros(len(texts), np.int64) for kind in (LONE_SURROGATE, RESPELLED_FIELD)}
    counts[RESPELLED_FIELD][respelled] = 1
    parsed: dict[int, bytes] = {}
    faults: dict[int, tuple[str, str] | None] = {}
    for index in (*np.flatnonzero(texts.lengths == 0).tolist(), *texts.invalid()):
        parsed[index] = b""
        try:
            if record := parse_line(
                block[lines[index] : lines[index + 1]].tobytes(), field, integers=integers
            ):
                parsed[index], counts[LONE_SURROGATE][index], counts[RESPELLED_FIELD][index] = record
            else:
                faults[index] = None
        except Unusable as fault:
            faults[index] = fault.args
    return texts.replaced(parsed), faults, counts
