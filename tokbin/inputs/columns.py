"""From a column of a table to a batch of texts."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tokbin.errors import Code, DataError
from tokbin.format.settings import Settings
from tokbin.inputs.batch import INVALID_UTF8, Batch
from tokbin.native.strings import Strings

_TEXT_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
)


def wanted_columns(schema: pa.Schema, settings: Settings, path: object) -> list[str]:
    _check_column(schema, settings.field, "--field", path)
    if settings.id_field:
        _check_column(schema, settings.id_field, "--id-field", path)
    return list(dict.fromkeys(filter(None, (settings.field, settings.id_field))))


def _check_column(schema: pa.Schema, name: str, flag: str, path: object) -> None:
    if schema.names.count(name) != 1:
        what = f"{path} has {'several columns' if name in schema.names else 'no column'} {name!r}"
    else:
        kind = schema.field(name).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if kind in (*_TEXT_TYPES, pa.null()) or (flag == "--id-field" and pa.types.is_integer(kind)):
            return
        what = f"{path}: the column {name!r} holds {kind}, not text"
    columns = ", ".join(f"{column.name!r} ({column.type})" for column in schema)
    raise DataError(
        Code.NO_USABLE_RECORD, what, f"its columns are {columns}", f"name the right one with {flag}"
    )


def to_batch(rows: pa.RecordBatch, first_place: int, settings: Settings) -> Batch:
    texts, invalid = to_strings(rows.column(settings.field)).without_invalid()
    ids = to_strings(rows.column(settings.id_field)).without_invalid()[0] if settings.id_field else None
    return Batch.of(texts, first_place, dict.fromkeys(invalid, INVALID_UTF8), ids)


def to_strings(column: pa.Array) -> Strings:
    """Nulls become empty. A plain string column without nulls is not copied."""
    if not len(column):
        return Strings.of([])
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type):
        column = column.cast(pa.string())
    if column.null_count or column.type not in (pa.string(), pa.large_string()):
        column = column.cast(pa.large_binary()).fill_null(b"")
    _, offsets, data = column.buffers()
    width = "i4" if column.type == pa.string() else "i8"
    all_offsets = np.frombuffer(offsets, width, column.offset + len(column) + 1)
    return Strings(np.frombuffer(data or b"", np.uint8), all_offsets[column.offset :])
