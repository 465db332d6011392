"""The fast path for CSV: where every quote is in its place, counting them tells what lies inside one.

pyarrow.csv cannot serve: it accepts stray quotes and does not tell a row's line.
"""

from __future__ import annotations

import codecs

import numpy as np
from numpy.typing import NDArray

from tokbin import native
from tokbin.inputs.csv.rows import RowParser, Rows
from tokbin.native.strings import Strings

_QUOTE, _LF, _CR = b'"\n\r'
_MOST_MARKS = 1 << 23  # each takes some 40 bytes here

Positions = NDArray[np.int64]


def scan(block: bytes, parser: RowParser) -> Rows | None:
    """The whole rows of a block of lines, or None if any of them needs judging."""
    header, data = parser.header, np.frombuffer(block, np.uint8)
    if header.is_padded or (parser.is_quoted is None and _QUOTE in block):
        return None
    separator, width = ord(header.separator), len(header.names)
    is_mark = data == _LF
    for byte in (separator, *[_QUOTE] * bool(parser.is_quoted), *[_CR] * (_CR in block)):
        is_mark |= data == byte
    if np.count_nonzero(is_mark) > _MOST_MARKS:
        return None
    marks = np.flatnonzero(is_mark)
    kinds = data[marks]
    is_quote = kinds == _QUOTE
    opening, closing = marks[is_quote][::2], marks[is_quote][1::2]
    before = data[opening - 1]  # at 0, this is the newline that ends the block
    if not all(
        ((by == separator) | (by == _LF) | (by == _QUOTE)).all() for by in (before, data[closing + 1])
    ):
        return None

    is_end = ~(is_quote | np.logical_xor.accumulate(is_quote))
    if (kinds[is_end] == _CR).any():
        return None
    is_end[np.flatnonzero(is_end & (kinds == _LF)).max(initial=-1) + 1 :] = False  # an unfinished row
    ends, ends_row = marks[is_end], kinds[is_end] == _LF
    starts, lines = np.append(0, ends + 1), np.append(0, np.cumsum(kinds == _LF)[is_end])
    fields = np.flatnonzero(~(ends_row & (starts[:-1] == ends) & (data[ends - 1] == _LF)))  # not blank lines
    if len(fields) % width:
        return None
    table = fields.reshape(-1, width)
    if (ends_row[table] != (np.arange(width) == width - 1)).any():
        return None
    if (ends[table[:, -1]] - starts[table[:, 0]] > parser.part.max_record).any():
        return None
    if width > 1 and _holds(data, starts[:-1], ends, header.names[header.wanted[0]]):
        return None  # perhaps the header again

    doubled = opening[before == _QUOTE]
    columns = []
    for index in header.wanted:
        first, last = starts[table[:, index]], ends[table[:, index]]
        is_quoted = (data[first] == _QUOTE) & bool(parser.is_quoted)
        columns.append(_gather(data, first + is_quoted, last - is_quoted, doubled))
    return Rows(columns, lines[table[:, 0]], {}, int(starts[-1]), int(lines[-1]))


def _gather(data: native.Bytes, first: Positions, last: Positions, left_out: Positions) -> Strings:
    bounds = np.column_stack([first, last]).ravel()
    runs = np.diff(bounds, prepend=0, append=len(data))
    is_kept = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    is_kept[left_out] = False
    lengths = last - first - np.diff(np.searchsorted(left_out, bounds))[::2]
    return Strings(data[is_kept], np.append(0, np.cumsum(lengths)))


def _holds(data: native.Bytes, starts: Positions, ends: Positions, name: bytes) -> bool:
    """Whether a field is the name: quoted or not, and perhaps behind the byte order mark of a joined file."""
    sizes, marked = ends - starts, codecs.BOM_UTF8 + name
    for wanted in (name, marked, *(b'"%s"' % each.replace(b'"', b'""') for each in (name, marked))):
        found = starts[sizes == len(wanted)]
        for offset, byte in enumerate(wanted):
            found = found[data[found + offset] == byte]
        if len(found):
            return True
    return False
