"""Cutting a CSV file into blocks, and giving each to the fast path or else to the row parser."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np

from tokbin.format.manifest import RESPELLED_FIELD
from tokbin.format.settings import Settings
from tokbin.inputs.batch import INVALID_UTF8, Batch, FilePart
from tokbin.inputs.content import content_of
from tokbin.inputs.csv.header import LONGEST_HEADER, read_header
from tokbin.inputs.csv.rows import RowParser, Rows
from tokbin.inputs.csv.scan import scan
from tokbin.inputs.streams import chunks_of, stream_of, with_whole_crlf

# The first line, as Excel for the Mac ends it. Only a quote that starts a field can hide a line end.
_ENDS_IN_CR = re.compile(rb'\r*+(?:(?<![^,;|\t\r])(?:"[^"]*")++|[^\r\n])++\r+[^\r\n]')
_LONE_CR = re.compile(rb"\r(?!\n)")
_MEND = "mend the row, pass --quoting none if a stray quote opens it"


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Batch]:
    if part.start:
        return
    with content_of(stored, part, settings) as (content, _, _):
        head = content.read(LONGEST_HEADER)
        stream = stream_of(iter([head]), content)
        if _ENDS_IN_CR.match(head):
            stream = stream_of(_LONE_CR.sub(b"\n", chunk) for chunk in with_whole_crlf(chunks_of(stream)))
        if not (header := read_header(stream, part, settings)):
            return
        parser = RowParser(header, part, settings.quoting)
        place, held, tried = header.n_lines, bytearray(), 0
        for block in chain(_blocks(stream, part, settings), [b""]):
            # Told without parsing, which takes several times a row's size: one quote left open, or one line.
            is_still_open = 0 < tried == len(held) and b'"' not in block
            held += block
            tried = len(held) if is_still_open else tried
            if len(held) > part.max_record + 1 and (is_still_open or held.find(b"\n") == len(held) - 1):
                raise part.too_long("line", place, _MEND)
            # An unfinished row is tried again only at twice the size, or a long one would take square time.
            while held and (not block or len(held) > min(2 * tried, part.max_record)):
                data, was_quoted = bytes(held), parser.is_quoted
                rows = (block and scan(data, parser)) or parser.parse(data, place, is_last=not block)
                yield _to_batch(rows, place, header.is_respelled)
                del held[: rows.n_bytes], data
                place += rows.n_lines
                tried = 0 if rows.n_bytes or parser.is_quoted is not was_quoted else len(held)
                if tried > part.max_record:
                    raise part.too_long("line", place, _MEND)
        parser.finish()


def _blocks(stream: BinaryIO, part: FilePart, settings: Settings) -> Iterator[bytes]:
    """Of whole lines. One that is over the limit is cut short, which leaves it still over."""
    for block in chunks_of(stream):
        if not block.endswith(b"\n"):
            block += stream.readline(min(part.max_record + 2, sys.maxsize))
            block += b"" if block.endswith(b"\n") else b"\n"
        yield block if settings.keep_crlf or b"\r" not in block else block.replace(b"\r\n", b"\n")


def _to_batch(rows: Rows, first_place: int, is_respelled: bool) -> Batch:
    texts, invalid = rows.columns[0].without_invalid()
    ids = rows.columns[1].without_invalid()[0] if rows.columns[1:] else None
    counts = {RESPELLED_FIELD: np.full(len(texts), is_respelled, np.int64)}
    made = Batch.of(texts, 0, rows.faults | dict.fromkeys(invalid, INVALID_UTF8), ids, counts)
    places = first_place + rows.lines
    made.places, made.end = places[made.places], first_place + rows.n_lines
    made.dropped = [record._replace(place=int(places[record.place])) for record in made.dropped]
    return made
