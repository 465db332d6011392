"""Columns are read alike from Parquet and from both of Arrow's formats."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import fails, make_texts

from tokbin import DataError
from tokbin.errors import Code
from tokbin.format.manifest import RESPELLED_FIELD
from tokbin.format.settings import Settings
from tokbin.inputs import reader
from tokbin.inputs.reader import FilePart, read_part
from tokbin.storage import locate

EMPTY = ("empty",)
TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()]


@pytest.fixture(params=["a.parquet", "stream.arrow", "a.feather"])
def write(request, tmp_path):
    def call(columns, rows_at_once=1 << 20, codec=None):
        path, table = tmp_path / request.param, pa.table(columns)
        if path.suffix == ".parquet":
            pq.write_table(table, path, row_group_size=rows_at_once, compression=codec)
        else:
            start = pa.ipc.new_stream if path.stem == "stream" else pa.ipc.new_file
            with start(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
                writer.write_table(table, rows_at_once)
        return path

    return call


def batches(path, done=0, **settings):
    entry = locate(path).stat()
    part = FilePart(locate(path), entry.size, entry.version, 0, entry.size, done)
    return list(read_part(part, Settings.given(settings)))


@pytest.mark.parametrize("seed", range(24))
def test_each_row_is_read_once_however_it_is_stored_and_cut(write, read, monkeypatch, seed):
    rng = random.Random(seed)
    texts = rng.choices([None, "", *make_texts(8, seed, 10)], k=40)
    column = pa.array(texts, TYPES[seed % 6])
    if seed % 12 >= 6 and seed % 3 != 2:
        column = column.dictionary_encode()
    field, name = "text", rng.choice(["text", " Text"])
    if seed >= 12 and seed % 3 != 2:
        is_null = [rng.random() < 0.2 for _ in texts]
        column = pa.StructArray.from_arrays(
            [pa.array(range(40)), column], ["n", "BODY"], mask=pa.array(is_null)
        )
        field, texts = (
            "text.body",
            [None if null else text for null, text in zip(is_null, texts, strict=True)],
        )
    path = write({"n": range(40), name: column}, rng.choice([1, 7, 99]), rng.choice([None, "zstd", "lz4"]))
    monkeypatch.setattr(reader, "BATCH_BYTES", rng.choice([5, 100, 5000]))
    for count in (0, 6):
        cuts = rng.sample(range(path.stat().st_size), count)
        assert read(path, cuts, field=field) == dict(enumerate(text or EMPTY for text in texts))


@pytest.mark.parametrize("kind", [pa.string(), pa.binary()])
def test_a_row_that_is_not_utf8_is_skipped(write, read, kind):
    path = write({"text": pa.array([b"a", b"caf\xe9.", b"b"]).view(kind)})
    assert read(path) == {0: "a", 1: ("invalid-utf8",), 2: "b"}
    assert read(path, encoding="cp1252")[1] == ("café." if kind == pa.binary() else ("invalid-utf8",))


def test_utf8_is_not_garbled_by_a_wrong_encoding(write, read):
    assert read(write({"text": ["café"]}), encoding="cp1252") == {0: "café"}
    with fails(DataError, Code.WRONG_ENCODING, "valid UTF-8"):
        read(write({"text": ["café".encode()]}), encoding="cp1252")


def test_a_column_of_nulls_holds_empty_records(write, read):
    path = write({"meta": [None, None], "meta.title": ["a", "b"]})
    assert read(path, field="meta.body") == {0: EMPTY, 1: EMPTY}
    assert read(path, field="meta.title") == {0: "a", 1: "b"}


@pytest.mark.parametrize("field", ["text", "n", "meta", "meta.n", "body.x"])
def test_a_wrong_field_lists_the_columns(write, read, field):
    with fails(DataError, Code.NO_USABLE_RECORD, "'body' (string)", "--field"):
        read(write({"n": [1], "body": ["a"], "meta": [{"n": 1}]}), field=field)


def test_ids_and_respelled_columns(write):
    path = write({"meta": [{"id": 7}, {"id": 8}, None], "Text": ["a", "", "c"]})
    (made,) = batches(path, id_field="meta.id")
    assert list(map(made.fields[1].at, range(3))) == [b"7", b"8", b""]
    assert made.counts[RESPELLED_FIELD].tolist() == [1, 1, 1]
    assert not batches(path, field="Text")[0].counts[RESPELLED_FIELD].any()


@pytest.mark.parametrize("done", [0, 3, 4, 10])
def test_reading_goes_on_from_any_row(write, done):
    made = batches(write({"text": list("0123456789")}, 4), done)
    assert b"".join(each.fields[0].joined.tobytes() for each in made) == b"0123456789"[done:]
    assert made[-1].end == 10


@pytest.mark.parametrize("encode", [pa.array, lambda texts: pa.array(texts).dictionary_encode()])
def test_batches_are_small_though_the_file_has_one(write, monkeypatch, encode):
    monkeypatch.setattr(reader, "BATCH_BYTES", 1000)
    made = batches(write({"text": encode(["x" * 100] * 300)}))
    assert sum(len(each.fields[0]) for each in made) == 300
    assert max(len(each.fields[0].data) for each in made) <= 1100


def test_the_limit_on_a_record(write, read):
    path = write({"text": ["a", "b", "x" * 101]}, 2)
    assert len(read(path, max_record=101)) == 3
    with fails(DataError, Code.RECORD_TOO_LONG, "row 3", "--max-record"):
        read(path, max_record=100)
