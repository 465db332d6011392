"""From the columns of an Arrow table to batches of records."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokbin.cpus import free_memory
from tokbin.errors import Code, DataError, out_of_memory
from tokbin.format.manifest import RESPELLED_FIELD
from tokbin.format.settings import Settings
from tokbin.inputs import reader
from tokbin.inputs.content import may_be_utf8
from tokbin.inputs.reader import FETCH_AGAIN, INVALID_UTF8, FilePart, Records, find_step
from tokbin.native.strings import Strings

MOST_ROWS = 16384
SMALL_BLOCK_BYTES = 32 << 20  # not worth asking how much memory is free

_AS_BYTES = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}


class Column(NamedTuple):
    keys: list[str]  # from the table down through its structs
    is_respelled: bool
    is_binary: bool
    is_dictionary: bool
    refusal: DataError  # for a column of floats, once it shows a number


class Columns:
    """The text and id columns of one file."""

    def __init__(self, schema: pa.Schema, part: FilePart, settings: Settings) -> None:
        self._part, self._encoding = part, settings.encoding
        self._text = _find(schema, settings.field, "--field", part.location)
        self._id = (
            _find(schema, settings.id_field, "--id-field", part.location) if settings.id_field else None
        )
        self.paths = [column.keys for column in (self._text, self._id) if column]
        self.dictionaries = [c.keys for c in (self._text, self._id) if c and c.is_dictionary]

    def batches(self, rows: pa.RecordBatch, first_place: int) -> Iterator[Records]:
        """Of a bounded size, however many the rows and however often they repeat a dictionary's entry."""
        rows.validate()
        if first_place + len(rows) <= self._part.done:
            yield Records.none(first_place + len(rows))
            return
        texts, ids = _leaf(rows, self._text), _leaf(rows, self._id) if self._id else None
        lengths = _lengths(texts)
        if (is_too_long := lengths > self._part.max_record).any():
            raise self._part.too_long("row", first_place + int(is_too_long.argmax()))
        ends, start = np.cumsum(lengths if ids is None else lengths + _lengths(ids)), 0
        while start < len(rows):
            fitting = int(np.searchsorted(ends, ends[start] + reader.BATCH_BYTES, "right"))
            stop = min(fitting, start + MOST_ROWS)
            strings, invalid = self._in_utf8(texts[start:stop], self._text)
            names = [self._in_utf8(ids[start:stop], self._id)[0]] if self._id and ids is not None else []
            counts = {RESPELLED_FIELD: np.full(len(strings), self._text.is_respelled, np.int64)}
            yield Records.of(
                [strings, *names], first_place + start, dict.fromkeys(invalid, INVALID_UTF8), counts
            )
            start = stop

    def _in_utf8(self, values: pa.Array, column: Column) -> tuple[Strings, list[int]]:
        strings, encoding = _to_strings(values), self._encoding
        if column.is_binary and encoding and not encoding.startswith("utf-8"):
            stored = list(map(strings.at, range(len(strings))))
            if not encoding.startswith("utf"):
                may_be_utf8(b"\n".join(stored), encoding, self._part)
            decoded = (value.decode(encoding, "tokbin-keep-invalid") for value in stored)
            strings = Strings.of([text.encode(errors="surrogatepass") for text in decoded])
        return strings.without_invalid()


@contextmanager
def damage_explained(part: FilePart, kind: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, pa.ArrowCapacityError) as error:
        raise out_of_memory(f"reading {part.location} takes more than is left ({error})") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if any(
            sign in str(error)
            for sign in ("bad_alloc", "Out of memory", "Allocation error", "allocate memory")
        ):
            raise out_of_memory(f"reading {part.location} takes more than is left ({error})") from None
        why = f"it is truncated, damaged or of another format ({str(error).strip()})"
        raise DataError(
            Code.UNREADABLE_INPUT, f"{part.location} cannot be read as {kind}", why, FETCH_AGAIN
        ) from None


def check_room(size: int, part: FilePart, block: str) -> None:
    """For a page or a record batch, which pyarrow decompresses whole, and may hold beside the last one."""
    if size > SMALL_BLOCK_BYTES and size > (most := min(free_memory()) // 2):
        raise out_of_memory(
            f"{part.location} has a {block} of {size // 10**6:,} MB, which is decompressed whole; "
            f"the limit is half of the free memory, or {most // 10**6:,} MB",
            f"write the file with fewer rows in a {block}",
        )


def compressed_whole(part: FilePart, kind: str) -> DataError:
    return DataError(
        Code.UNREADABLE_INPUT,
        f"{part.location} is compressed as a whole",
        f"{kind} is read from an index at its end, which a compressed stream cannot seek to",
        "decompress it first",
    )


def _find(schema: pa.Schema, field: str, flag: str, path: object) -> Column:
    def refuse(what: str) -> DataError:
        listed = ", ".join(f"{column.name!r} ({column.type})" for column in schema)
        return DataError(
            Code.NO_USABLE_RECORD, what, f"its columns are {listed}", f"name the right one with {flag}"
        )

    kind, keys, is_respelled = pa.struct(schema), [], False
    rest: str | None = field
    while rest is not None and kind != pa.null():
        names = [child.name for child in kind] if pa.types.is_struct(kind) else []
        if not (step := find_step(names, rest)) or names.count(step.key) > 1:
            raise refuse(f"{path} has {'several columns' if step else 'no column'} {field!r}")
        keys.append(step.key)
        kind, rest, is_respelled = kind[step.key].type, step.rest, is_respelled or step.is_respelled
    kind = kind.value_type if (is_dictionary := pa.types.is_dictionary(kind)) else kind
    is_binary = kind in _AS_BYTES.values()
    refusal = refuse(f"{path}: the column {field!r} holds {kind}, not text")
    # pandas gives floats to a column that has only missing values.
    is_number_allowed = pa.types.is_integer if flag == "--id-field" else pa.types.is_floating
    if is_binary or kind in (*_AS_BYTES, pa.null()) or is_number_allowed(kind):
        return Column(keys, is_respelled, is_binary, is_dictionary, refusal)
    raise refusal


def _leaf(rows: pa.RecordBatch, column: Column) -> pa.Array:
    values = rows.column(column.keys[0])
    for key in column.keys[1:]:
        values = values.flatten()[values.type.get_field_index(key)]  # null wherever its struct is
    values = _checked(values)
    if pa.types.is_floating(getattr(values.type, "value_type", values.type)):
        if not np.isnan(values.to_numpy(zero_copy_only=False)).all():
            raise column.refusal
        return pa.nulls(len(values), pa.binary())
    return values


def _checked(values: pa.Array) -> pa.Array:
    """Arrow trusts a file's offsets until asked. As bytes, so that bad UTF-8 costs only its own row."""
    if pa.types.is_dictionary(values.type):
        entries = _checked(values.dictionary)
        entries = (
            entries.cast(pa.large_binary()) if entries.type == pa.binary_view() else entries
        )  # or no `take`
        return pa.DictionaryArray.from_arrays(_checked(values.indices), entries)
    if values.type == pa.null():
        return pa.nulls(len(values), pa.binary())
    if values.type in _AS_BYTES:
        values = values.view(_AS_BYTES[values.type])
    values.validate(full=True)
    if values.type == pa.binary_view() and values.null_count:
        # A null's view is not checked, yet `cast` follows it.
        validity, _, *data = values.buffers()
        views = np.zeros((values.offset + len(values), 4), np.int32)
        views[values.offset :] = _views(values) * values.is_valid().to_numpy(zero_copy_only=False)[:, None]
        return pa.Array.from_buffers(
            values.type, len(values), [validity, pa.py_buffer(views), *data], offset=values.offset
        )
    return values


def _lengths(values: pa.Array) -> NDArray[np.int64]:
    if not len(values) or values.null_count == len(values) or pa.types.is_integer(values.type):
        return np.zeros(len(values), np.int64)
    if pa.types.is_dictionary(values.type):
        lengths = _lengths(values.dictionary)[values.indices.fill_null(0).to_numpy()]
    elif values.type == pa.binary_view():
        lengths = _views(values)[:, 0].astype(np.int64)
    else:
        lengths = np.diff(_offsets(values)).astype(np.int64)
    if values.null_count:
        lengths *= values.is_valid().to_numpy(zero_copy_only=False)
    return np.asarray(lengths)


def _views(values: pa.Array) -> NDArray[np.int32]:
    """Four numbers for each value, of which the first is its length."""
    views = np.frombuffer(values.buffers()[1], np.int32, 4 * (values.offset + len(values)))
    return views.reshape(-1, 4)[values.offset :]


def _offsets(values: pa.Array) -> NDArray[np.int64]:
    width = "i4" if values.type == pa.binary() else "i8"
    return np.frombuffer(values.buffers()[1], width, values.offset + len(values) + 1)[values.offset :]


def _to_strings(values: pa.Array) -> Strings:
    """Nulls become empty. A plain column without nulls is not copied."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_integer(values.type):
        values = values.cast(pa.string())
    if values.null_count or values.type not in (pa.binary(), pa.large_binary()):
        values = values.cast(pa.large_binary()).fill_null(b"")
    offsets, data = _offsets(values), np.frombuffer(values.buffers()[2] or b"", np.uint8)
    return Strings(data[offsets[0] : offsets[-1]], offsets - offsets[0])
