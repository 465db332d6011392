"""What is Arrow's own. test_columns.py has what it shares with Parquet."""

import io
import random
import struct

import pyarrow as pa
import pytest
from support import fails, write_bytes

from tokbin import DataError
from tokbin.errors import Code
from tokbin.inputs import arrow

TEXTS = ["one", "two", "a text too long to lie within its view", "four"]
READ = dict(enumerate(TEXTS))
each_format = pytest.mark.parametrize("start", [pa.ipc.new_stream, pa.ipc.new_file])


def stored(start, column=TEXTS, codec=None):
    table, sink = pa.table({"text": column}), io.BytesIO()
    with start(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table, 2)
    return sink.getvalue()


@each_format
def test_a_file_cut_short_anywhere_is_an_error(tmp_path, read, start):
    whole = stored(start)
    for size in range(0, len(whole), 4):  # every message ends on a multiple of 8
        with pytest.raises(DataError, match="truncated"):
            read(write_bytes(tmp_path / "a.arrow", whole[:size]))


@each_format
def test_a_table_may_have_no_rows(tmp_path, read, start):
    assert read(write_bytes(tmp_path / "a.arrow", stored(start, pa.array([], pa.string())))) == {}


def test_a_file_is_shared_out_and_a_stream_is_not(tmp_path, read):
    for start, place in ((pa.ipc.new_file, "row 1 from byte"), (pa.ipc.new_stream, "row 3:")):
        path = write_bytes(tmp_path / "a.arrow", stored(start))
        with fails(DataError, Code.RECORD_TOO_LONG, place):
            read(path, [path.read_bytes().index(b"onetwo")], max_record=10)


def test_the_view_of_a_null_is_not_followed(tmp_path, read):
    data = stored(pa.ipc.new_stream, pa.array(["one", None], pa.string_view()))
    views = b"one" + bytes(9)
    data = data.replace(views + bytes(16), views + struct.pack("<4i", 1 << 30, 0, 9, 9))
    assert b"\x09\0\0\0\x09" in data
    assert read(write_bytes(tmp_path / "a.arrow", data)) == {0: "one", 1: ("empty",)}


def test_joined_streams_are_all_read(tmp_path, read, monkeypatch):
    monkeypatch.setattr(arrow, "_LARGEST_READ", 16)
    whole = stored(pa.ipc.new_stream)
    assert read(write_bytes(tmp_path / "a.arrow", whole * 2)) == dict(enumerate(TEXTS * 2))
    with pytest.raises(DataError, match="damaged"):
        read(write_bytes(tmp_path / "a.arrow", whole[:-8] + bytes(100)))


def test_a_stream_may_be_compressed_as_a_whole(tmp_path, read):
    assert read(write_bytes(tmp_path / "a.arrow.zst", stored(pa.ipc.new_stream))) == READ
    with fails(DataError, Code.UNREADABLE_INPUT, "decompress it"):
        read(write_bytes(tmp_path / "a.arrow.zst", stored(pa.ipc.new_file)))


@each_format
@pytest.mark.parametrize("offsets", [(0, 7, 6), (0, -1, 6), (0, 3, 1 << 30), (0, 1 << 30, 6)])
def test_offsets_are_not_trusted(tmp_path, read, start, offsets):
    data = stored(start).replace(struct.pack("<3i", 0, 3, 6), struct.pack("<3i", *offsets))
    with fails(DataError, Code.UNREADABLE_INPUT, "damaged"):
        read(write_bytes(tmp_path / "a.arrow", data))


@each_format
@pytest.mark.parametrize("kind", ["plain", "zstd", "view", "dictionary", "struct"])
def test_damage_ends_in_an_error_or_in_every_row(tmp_path, read, start, kind):
    """Arrow has no checksums, so a changed byte of text cannot be noticed."""
    column = {
        "view": pa.array(TEXTS, pa.string_view()),
        "dictionary": pa.array(TEXTS).dictionary_encode(),
        "struct": [{"body": text} for text in TEXTS],
    }.get(kind, TEXTS)
    whole, rng, n_refused = stored(start, column, "zstd" if kind == "zstd" else None), random.Random(0), 0
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        try:
            found = read(
                write_bytes(tmp_path / "a.arrow", damaged), field="text.body" if kind == "struct" else "text"
            )
            assert found.keys() == READ.keys()
        except DataError:
            n_refused += 1
    assert 5 < n_refused < 60
