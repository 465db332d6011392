"""From a column of a table to a batch of texts."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tokbin.errors import Code, DataError
from tokbin.inputs.batch import INVALID_UTF8, Batch, Strings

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
    texts = to_strings(column)
    invalid = list(texts.invalid())
    return Batch.of(
        texts.replaced(dict.fromkeys(invalid, b"")), first_place, dict.fromkeys(invalid, INVALID_UTF8)
    )


def to_strings(column: pa.Array) -> Strings:
    """Nulls become empty. A plain string column without nulls is not copied."""
    if not len(column):
        return Strings.of([])
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count or column.type not in (pa.string(), pa.large_string()):
        column = column.cast(pa.large_binary()).fill_null(b"")
    _, offsets, data = column.buffers()
    width = "i4" if column.type == pa.string() else "i8"
    all_offsets = np.frombuffer(offsets, width, column.offset + len(column) + 1)
    return Strings(np.frombuffer(data or b"", np.uint8), all_offsets[column.offset :])
