"""What is Parquet's own. test_columns.py has what it shares with Arrow."""

import gzip
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import fails, make_texts

from tokbin import DataError
from tokbin.errors import Code


def test_only_the_named_leaf_is_read(tmp_path, read):
    path = tmp_path / "a.parquet"
    table = pa.table({"meta": [{"body": "a", "html": "<p>spoilt</p>"}]})
    pq.write_table(table, path, compression="none", write_statistics=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"spoilt", b"SPOILT"))
    assert read(path, field="meta.body") == {0: "a"}
    with fails(DataError, Code.UNREADABLE_INPUT, path, "damaged"):
        read(path, field="meta.html")


def test_a_truncated_file_is_named(data, read):
    path = data / "e.parquet"
    path.write_bytes(path.read_bytes()[:-100])
    with fails(DataError, Code.UNREADABLE_INPUT, path):
        read(path)


def test_a_name_that_ends_in_gz(tmp_path, read):
    path = tmp_path / "a.parquet.gz"
    pq.write_table(pa.table({"text": ["a"]}), path, compression="gzip")
    assert read(path) == {0: "a"}
    path.write_bytes(gzip.compress(path.read_bytes()))
    with fails(DataError, Code.UNREADABLE_INPUT, path, "decompress it"):
        read(path)


def test_a_damaged_schema_does_not_abort_the_process(tmp_path, read):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": ["a", None]}), path)
    optional, required = b"\x25\x02\x18\x04text", b"\x25\x00\x18\x04text"
    path.write_bytes(path.read_bytes().replace(optional, required))
    with fails(DataError, Code.UNREADABLE_INPUT, path):
        read(path)


def test_damage_ends_in_an_error_or_the_right_texts(tmp_path, read):
    path, texts, rng = tmp_path / "a.parquet", make_texts(12, longest=4), random.Random(0)
    table = pa.table({"meta": [{"body": text} for text in texts]})
    pq.write_table(table, path, row_group_size=5, write_page_checksum=True, store_schema=False)
    whole, n_refused = path.read_bytes(), 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            assert read(path, [len(whole) // 3], field="meta.body") == dict(enumerate(texts))
        except DataError:
            n_refused += 1
    assert 50 < n_refused < 200


@pytest.mark.parametrize("options", [{}, {"write_page_index": True}, {"use_dictionary": False}])
@pytest.mark.parametrize("last", ["other", "a longer text"])
def test_files_joined_by_cat_are_refused(tmp_path, read, options, last):
    path, whole = tmp_path / "a.parquet", b""
    for text in ("first", "later", last):
        pq.write_table(pa.table({"text": [text], "n": [1]}), path, **options)
        assert read(path) == {0: text}
        whole += path.read_bytes()
    path.write_bytes(whole)
    with fails(DataError, Code.UNREADABLE_INPUT, path, "joined"):
        read(path)


def test_text_may_look_like_the_seam_of_joined_files(tmp_path, read):
    texts = ["a PAR1PAR1"] * 300
    options = {"compression": "none", "use_dictionary": False, "write_page_index": True, "row_group_size": 10}
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", **options)
    assert read(tmp_path / "a.parquet") == dict(enumerate(texts))
