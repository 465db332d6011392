"""Arrow IPC: the stream that `datasets` saves, and the file format, which Feather is too."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import BinaryIO, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokbin.errors import Code, DataError
from tokbin.format.settings import Settings
from tokbin.inputs.columns import Columns, compressed_whole, damage_explained
from tokbin.inputs.content import HEAD_BYTES, check_head
from tokbin.inputs.reader import FETCH_AGAIN, FilePart, Records
from tokbin.inputs.streams import decompressed, stream_of
from tokbin.storage.ranged import expect

_FILE_MAGIC = b"ARROW1"
_STREAM_MAGIC = b"\xff\xff\xff\xff"
_SMALL_BATCH_BYTES = 8 << 20  # from a remote file, it is fetched whole rather than column by column
_LARGEST_READ = 32 << 20
# From Arrow's File.fbs.
_BLOCK = np.dtype([("start", "<i8"), ("head", "<i4"), ("padding", "<i4"), ("body", "<i8")])
_DICTIONARIES_SLOT, _BATCHES_SLOT = 8, 10
_TAIL_BYTES = 4 + len(_FILE_MAGIC)  # the footer's length, and the magic again
_MOST_PADDING = 72  # alignment and the end marker; less than any record batch


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Records]:
    with damage_explained(part, "Arrow"), decompressed(stored, part) as stream:
        head = stream.read(HEAD_BYTES)
        check_head(head, part.location, "arrow")
        if head.startswith(_FILE_MAGIC):
            if stream is not stored:
                raise compressed_whole(part, "an Arrow file")
            yield from _read_file(stored, part, settings)
        elif not _STREAM_MAGIC.startswith(head[:4]):
            raise pa.ArrowInvalid("it starts as neither a stream nor a file of Arrow 0.15 or later")
        elif not part.start:  # a stream has no index, so it belongs to its first range
            yield from _read_streams(stream_of(iter([head]), stream), part, settings)


def _read_file(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Records]:
    expect(stored, [])  # the footer is read in a few jumps, with no stream to follow
    schema = pa.ipc.open_file(stored).schema
    columns = Columns(schema, part, settings)
    wanted = sorted({schema.get_field_index(keys[0]) for keys in columns.paths})
    file = pa.ipc.open_file(stored, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted))
    blocks, place = _blocks(stored, part.size), 0
    owned = np.flatnonzero((blocks["start"] >= part.start) & (blocks["start"] < part.stop))
    most = part.size if len(wanted) == len(schema) else _SMALL_BATCH_BYTES
    expect(stored, ((at, at + head + body) for at, head, _, body in blocks[owned].tolist() if body <= most))
    for number in owned.tolist():
        rows, (start, _, _, size) = file.get_batch(number), blocks[number].tolist()
        for made in columns.batches(rows, place):
            made.position = start + size * (made.end - place) // max(len(rows), 1)
            yield made
        place += len(rows)


def _blocks(stored: BinaryIO, size: int) -> NDArray[np.void]:
    """Where the record batches lie. pyarrow has verified the footer's flatbuffer, but does not show it."""
    stored.seek(size - _TAIL_BYTES)
    footer_start = size - _TAIL_BYTES - int.from_bytes(stored.read(4), "little")
    stored.seek(footer_start)
    footer = stored.read(size - footer_start)

    def number(code: str, at: int) -> int:
        return int(np.frombuffer(footer, code, 1, at)[0])

    def listed(slot: int) -> NDArray[np.void]:
        table = number("<u4", 0)
        slots = table - number("<i4", table)
        if number("<u2", slots) <= slot or not (field := number("<u2", slots + slot)):
            return np.zeros(0, _BLOCK)
        vector = table + field + number("<u4", table + field)
        return np.frombuffer(footer, _BLOCK, number("<u4", vector), vector + 4)

    blocks = listed(_BATCHES_SLOT)
    both = np.concatenate([listed(_DICTIONARIES_SLOT), blocks])
    # With neither, only the magic and the schema, which the footer repeats, come before the footer.
    end = (both["start"] + both["head"] + both["body"]).max() if len(both) else _MOST_PADDING + len(footer)
    is_in_order = (np.diff(blocks["start"], prepend=0, append=footer_start) > 0).all()
    if not is_in_order or footer_start - end > _MOST_PADDING:
        raise pa.ArrowInvalid("its footer does not list all of its record batches in order")
    return blocks


def _read_streams(stream: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Records]:
    place = 0
    while True:
        reader = pa.ipc.open_stream(_Whole(stream, part), options=pa.ipc.IpcReadOptions(use_threads=False))
        columns = Columns(reader.schema, part, settings)
        for rows in reader:
            yield from columns.batches(rows, place)
            place += len(rows)
        if not cast(io.BufferedReader, stream).peek(1):  # files that were joined hold a stream each
            return


class _Whole:
    """Gives all that is asked for, or raises: pyarrow takes a stream cut between batches for a whole one."""

    closed = False

    def __init__(self, stream: BinaryIO, part: FilePart) -> None:
        self._stream, self._part = stream, part

    def read(self, count: int) -> bytes | bytearray:
        if count <= _LARGEST_READ:
            return self._exactly(count)
        data = bytearray()
        while len(data) < count:  # bit by bit, since a damaged length may be any number
            data += self._exactly(min(count - len(data), _LARGEST_READ))
        return data

    def _exactly(self, count: int) -> bytes:
        if len(data := self._stream.read(max(count, 0))) != count:
            what = f"{self._part.location}: the Arrow stream ends before its end marker"
            why = "the file is truncated or damaged, or its writer was never closed"
            raise DataError(Code.TRUNCATED_INPUT, what, why, FETCH_AGAIN)
        return data
