import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import fails

from tokbin import DataError
from tokbin.errors import Code


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())]
)
def test_each_row_is_read_once_wherever_the_file_is_cut(tmp_path, read, texts, kind):
    path = tmp_path / "a.parquet"
    column = pa.array([None, "", *texts]).cast(kind)
    pq.write_table(pa.table({"n": range(len(column)), "text": column}), path, row_group_size=17)
    expected = dict(enumerate([("empty",), ("empty",), *texts]))
    for count in (0, 3, 40):
        assert read(path, random.Random(count).sample(range(path.stat().st_size), count)) == expected


def test_a_row_that_is_not_utf8_is_skipped(tmp_path, read):
    pq.write_table(pa.table({"text": [b"a", b"\xff", b"b"]}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == {0: "a", 1: ("invalid-utf8",), 2: "b"}


@pytest.mark.parametrize("field", ["text", "n"])
def test_a_wrong_field_lists_the_columns(tmp_path, read, field):
    pq.write_table(pa.table({"n": [1], "body": ["a"]}), tmp_path / "a.parquet")
    with fails(DataError, Code.NO_USABLE_RECORD, "'body' (string)", "--field"):
        read(tmp_path / "a.parquet", field=field)


def test_a_truncated_file_is_named(data, read):
    path = data / "e.parquet"
    path.write_bytes(path.read_bytes()[:-100])
    with fails(DataError, Code.UNREADABLE_INPUT, path):
        read(path)
