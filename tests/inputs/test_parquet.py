"""What is Parquet's own. test_columns.py has what it shares with Arrow."""

import gzip
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import fails, make_texts

from tokbin import DataError
from tokbin.errors import Code
from tokbin.inputs import parquet


def test_only_the_named_leaf_is_read(tmp_path, read):
    path = tmp_path / "a.parquet"
    table = pa.table({"meta": [{"body": "a", "html": "<p>spoilt</p>"}]})
    pq.write_table(table, path, compression="none", write_statistics=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"spoilt", b"SPOILT"))
    assert read(path, field="meta.body") == {0: "a"}
    with fails(DataError, Code.UNREADABLE_INPUT, path, "damaged"):
        read(path, field="meta.html")


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, {"compression": "zstd"}])
@pytest.mark.parametrize("sizes", [(2, 0, 2), (0, 2, 0, 0, 2, 0), (0,)])
def test_empty_row_groups_hold_no_documents(tmp_path, read, sizes, options):
    path, table = tmp_path / "a.parquet", pa.table({"text": ["a", "b"]})
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        for size in sizes:
            writer.write_table(table[:size])
    assert read(path) == dict(enumerate("ab" * (sum(sizes) // 2)))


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


@pytest.fixture
def vouched(monkeypatch):
    """For each chunk that the kernel was given, whether it decoded it."""
    real, answers = parquet.from_parquet, []

    def from_parquet(*arguments, **options):
        strings = real(*arguments, **options)
        answers.append(strings is not None)
        return strings

    monkeypatch.setattr(parquet, "from_parquet", from_parquet)
    return answers


@pytest.mark.parametrize("kind", [pa.string(), pa.large_binary()])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "none", "version": "1.0", "data_page_version": "1.0"},
        {"use_dictionary": False, "data_page_size": 999, "write_batch_size": 7},
        {"dictionary_pagesize_limit": 999, "write_batch_size": 7, "data_page_version": "1.0"},
    ],
)
def test_the_kernel_and_pyarrow_share_a_file_and_give_its_texts(tmp_path, read, vouched, kind, options):
    texts = [*make_texts(300), "ab" * 40_000, random.Random(0).randbytes(40_000).hex(), *["x" * 999] * 98]
    texts[5:100:7] = [None] * 14
    texts[100:200] = [None] * 100
    texts += ["repeated " * 99] * 100 + ["a", "", "a"]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": pa.array(texts, kind)}), path, row_group_size=100, **options)
    assert read(path) == {row: text or ("empty",) for row, text in enumerate(texts)}
    assert vouched[0] and vouched[2] and vouched[3] and vouched[5]
    assert vouched[4] == ("use_dictionary" in options)  # or its repeats outgrow the kernel's room


@pytest.mark.parametrize("options", [{}, {"compression": "none"}, {"data_page_version": "1.0"}])
def test_a_damaged_chunk_gives_what_pyarrow_makes_of_it(tmp_path, read, monkeypatch, vouched, options):
    def outcome():
        try:
            return read(path)
        except DataError as error:
            return error.code

    path, rng = tmp_path / "a.parquet", random.Random(0)
    schema = pa.schema([pa.field("text", pa.string(), nullable="compression" not in options)])
    table = pa.table({"text": make_texts(8, longest=5) * 2}, schema)
    pq.write_table(table, path, write_statistics=False, **options)
    whole, size = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    for at in range(4, 4 + size):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        with monkeypatch.context() as patch:
            patch.setattr(parquet, "KERNEL_BYTES", 0)
            expected = outcome()
        assert outcome() == expected, at
    assert any(vouched) and not all(vouched)
