"""From a column of a table to a batch of texts."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tokbin.errors import Code, DataError
from tokbin.inputs.batch import Batch, Dropped, is_utf8

_TEXT_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)


def check_text_column(schema: pa.Schema, name: str, path: object) -> None:
    if schema.names.count(name) != 1:
        what = f"{path} has {'several columns' if name in schema.names else 'no column'} {name!r}"
    else:
        kind = schema.field(name).type
        if (kind.value_type if pa.types.is_dictionary(kind) else kind) in (*_TEXT_TYPES, pa.null()):
            return
        what = f"{path}: the column {name!r} holds {kind}, not text"
    columns = ", ".join(f"{column.name!r} ({column.type})" for column in schema)
    raise DataError(
        Code.NO_USABLE_RECORD, what, f"its columns are {columns}", "name the text's column with --field"
    )


def to_batch(column: pa.Array, first_place: int) -> Batch:
    end = first_place + len(column)
    places = np.arange(first_place, end, dtype=np.int64)
    if column.type not in (pa.string(), pa.large_string()):
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        column = column.cast(pa.large_binary()).view(pa.large_string())
    if is_utf8(column):
        return Batch.of(column, places, end)
    valid = np.array([is_utf8(column[row : row + 1]) for row in range(len(column))])
    dropped = [
        Dropped(place, "invalid-utf8", "the text is not valid UTF-8") for place in places[~valid].tolist()
    ]
    return Batch.of(column.filter(valid), places[valid], end, dropped)
