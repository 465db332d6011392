"""Parquet. A part owns the row groups that start inside it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokbin.errors import Code, DataError
from tokbin.format.settings import Settings
from tokbin.inputs import batch
from tokbin.inputs.batch import Batch, FilePart
from tokbin.inputs.columns import check_text_column, to_batch

MOST_ROWS = 16384
PAGE_BUFFER_BYTES = 4 << 20  # without one, pyarrow loads a row group's whole column


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Batch]:
    try:
        file = pq.ParquetFile(
            stored, buffer_size=PAGE_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        check_text_column(file.schema_arrow, settings.field, part.location)
        place = 0
        for group in _owned_groups(file.metadata, part):
            end = place + file.metadata.row_group(group).num_rows
            if end <= part.done:
                yield Batch.nothing(end)
            else:
                yield from _read_group(file, group, place, settings)
            place = end
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(
            Code.UNREADABLE_INPUT,
            f"{part.location} cannot be read as Parquet",
            f"it is truncated, damaged or of another format ({str(error).strip()})",
            "fetch it again, then run the same command with --overwrite",
        ) from None


def _owned_groups(metadata: pq.FileMetaData, part: FilePart) -> list[int]:
    columns = (metadata.row_group(group).column(0) for group in range(metadata.num_row_groups))
    offsets = [column.dictionary_page_offset or column.data_page_offset for column in columns]
    # Whatever a writer put there, each group then has exactly one owner, and they stay in order.
    starts = np.maximum.accumulate(np.clip(offsets, 0, part.size - 1))
    return [int(group) for group in np.flatnonzero((starts >= part.start) & (starts < part.stop))]


def _read_group(file: pq.ParquetFile, group: int, place: int, settings: Settings) -> Iterator[Batch]:
    metadata = file.metadata.row_group(group)
    end = place + metadata.num_rows
    n_rows = int(
        np.clip(metadata.num_rows * batch.BATCH_BYTES // max(metadata.total_byte_size, 1), 1, MOST_ROWS)
    )
    for rows in file.iter_batches(n_rows, [group], [settings.field], use_threads=False):
        yield to_batch(rows.column(settings.field), place)
        place += rows.num_rows
    if place != end:
        raise pa.ArrowInvalid(f"row group {group} does not hold the number of rows that it states")
