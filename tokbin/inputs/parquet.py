"""Parquet. A part owns the row groups that start inside it."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokbin.errors import Code, DataError
from tokbin.format.settings import Settings
from tokbin.inputs import reader
from tokbin.inputs.columns import MOST_ROWS, Columns, compressed_whole, damage_explained
from tokbin.inputs.content import HEAD_BYTES, check_head
from tokbin.inputs.reader import FilePart, Records
from tokbin.inputs.streams import decompressed
from tokbin.storage.ranged import expect

PAGE_BUFFER_BYTES = 4 << 20  # without one, pyarrow loads a row group's whole column
# A file begins and ends with PAR1. Before the end come the footer's closing zero and its length.
_SEAM = re.compile(rb"PAR1PAR1(?<=\0...[\0-\x0f]PAR1PAR1)", re.DOTALL)
_OVERLAP_BYTES = 16
_TRAILER_BYTES = 8
_MOST_INDEX_BYTES = 16 << 20


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Records]:
    with decompressed(stored, part) as stream:
        check_head(stream.read(HEAD_BYTES), part.location, "parquet")
        if stream is not stored:
            raise compressed_whole(part, "Parquet")
    with damage_explained(part, "Parquet"):
        expect(stored, [])  # the footer is read in a few jumps, with no stream to follow
        file = pq.ParquetFile(
            stored, buffer_size=PAGE_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        if not part.start:
            _check_not_joined(stored, file, part)
        columns = Columns(file.schema_arrow, part, settings)
        leaves = list(dict.fromkeys(map(".".join, columns.paths)))
        sizes = _owned_groups(file.metadata, part)
        ends = zip(sizes, accumulate(sizes.values()), strict=True)
        expect(stored, _column_ranges(file, part.size, [g for g, end in ends if end > part.done], leaves))
        place, n_rows = 0, max(sum(sizes.values()), 1)
        for group, size in sizes.items():
            end = place + size
            if end <= part.done:
                yield Records.none(end)
            else:
                for rows in file.iter_batches(_rows_at_once(file, group), [group], leaves, use_threads=False):
                    for made in columns.batches(rows, place):
                        # By rows, since pyarrow reads far ahead.
                        made.position = part.start + (part.stop - part.start) * made.end // n_rows
                        yield made
                    place += len(rows)
                if place != end:
                    raise pa.ArrowInvalid(
                        f"row group {group} does not hold the number of rows that it states"
                    )
            place = end


def _column_ranges(
    file: pq.ParquetFile, size: int, groups: Iterable[int], leaves: list[str]
) -> Iterator[tuple[int, int]]:
    """Found by watching pyarrow begin to read each: asked for a damaged column's offset, it aborts."""
    watched = _Watched(size)
    dry_run = pq.ParquetFile(watched, metadata=file.metadata, pre_buffer=False).reader
    wanted = [
        number
        for number, path in enumerate(file.reader.column_paths)
        if any(".".join(path[: depth + 1]) in leaves for depth in range(len(path)))
    ]
    for group in groups:
        for column in wanted:
            with suppress(pa.ArrowException, OSError):
                dry_run.read_row_group(group, [column], use_threads=False)
    yield from watched.ranges


class _Watched(io.RawIOBase):
    """A file that notes what is asked of it, and gives nothing."""

    def __init__(self, size: int) -> None:
        self.ranges: list[tuple[int, int]] = []
        self._size, self._position = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        self.ranges.append((self._position, self._position + size))
        return b""


def _check_not_joined(stored: BinaryIO, file: pq.ParquetFile, part: FilePart) -> None:
    """After `cat a b`, the footer of b may well fit the pages of a, and would give their rows alone."""
    start, stop = _where_it_may_begin(file, part.size)
    for at in range(start, stop, reader.BATCH_BYTES):
        stored.seek(max(at - _OVERLAP_BYTES, 0))
        if _SEAM.search(stored.read(min(reader.BATCH_BYTES, stop - at) + 2 * _OVERLAP_BYTES)):
            what = f"{part.location} is several Parquet files joined together"
            why = "only the last one's rows are listed at its end"
            raise DataError(Code.UNREADABLE_INPUT, what, why, "give the separate files instead")


def _where_it_may_begin(file: pq.ParquetFile, size: int) -> tuple[int, int]:
    """The file that the footer describes. Without indexes, which lie after the last column, that is exact."""
    metadata = file.metadata
    group, column = metadata.num_row_groups - 1, metadata.num_columns - 1
    if min(group, column) < 0:
        return 0, size
    try:
        # Reading raises where the column's description is damaged. Merely asking for that aborts the process.
        next(file.reader.iter_batches(1, [group], [column], use_threads=False), None)
        last = metadata.row_group(group).column(column)
    except (pa.ArrowException, OSError):
        return 0, size
    end = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    left_over = min(size - _TRAILER_BYTES - metadata.serialized_size - end, size)
    return max(left_over - _MOST_INDEX_BYTES, 0), left_over


def _owned_groups(metadata: pq.FileMetaData, part: FilePart) -> dict[int, int]:
    """How many rows each has."""
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    if sum(group.num_rows for group in groups) != metadata.num_rows:
        raise pa.ArrowInvalid("its row groups do not hold the number of rows that it states")
    # Starts are reckoned from sizes: asked for a damaged column's offset, pyarrow aborts the process.
    starts = list(accumulate((max(group.total_byte_size, 1) for group in groups), initial=0))
    return {
        number: group.num_rows
        for number, group in enumerate(groups)
        if part.start <= starts[number] * part.size // starts[-1] < part.stop
    }


def _rows_at_once(file: pq.ParquetFile, group: int) -> int:
    metadata = file.metadata.row_group(group)
    return min(
        max(int(metadata.num_rows * reader.BATCH_BYTES // max(metadata.total_byte_size, 1)), 1), MOST_ROWS
    )
