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
from tokbin.inputs.columns import to_batch, wanted_columns

MOST_ROWS = 16384
PAGE_BUFFER_BYTES = 4 << 20  # without one, pyarrow loads a row group's whole column


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Batch]:
    try:
        file = pq.ParquetFile(
            stored, buffer_size=PAGE_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        columns = wanted_columns(file.schema_arrow, settings, part.location)
        sizes = {
            group: file.metadata.row_group(group).num_rows for group in _owned_groups(file.metadata, part)
        }
        place, n_rows = 0, max(sum(sizes.values()), 1)
        for group, size in sizes.items():
            end = place + size
            if end <= part.done:
                yield Batch.nothing(end)
            else:
                for rows in file.iter_batches(
                    _rows_at_once(file, group), [group], columns, use_threads=False
                ):
                    made = to_batch(rows, place, settings)
                    # By rows, since pyarrow reads far ahead.
                    place, made.position = (
                        made.end,
                        part.start + (part.stop - part.start) * made.end // n_rows,
                    )
                    yield made
                if place != end:
                    raise pa.ArrowInvalid(
                        f"row group {group} does not hold the number of rows that it states"
                    )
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


def _rows_at_once(file: pq.ParquetFile, group: int) -> int:
    metadata = file.metadata.row_group(group)
    return int(
        np.clip(metadata.num_rows * batch.BATCH_BYTES // max(metadata.total_byte_size, 1), 1, MOST_ROWS)
    )
