import codecs
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import documents, expected_ids, fails, make_texts, shard_hashes, stop_partway, write_bytes

import tokbin
from tokbin import DataError
from tokbin.errors import Code
from tokbin.inputs import small_files, units

ODD_LINES = [
    b"",
    b" \r",
    b"broken",
    b'{"text": ""}',
    b'{"Text": "a"}',
    rb'{"text": "\ud800"}',
    b'{"text": "\xff"}',
]


def write_mixed_files(folder, seed):
    rng = random.Random(seed)
    for number in range(200):
        texts = make_texts(rng.randint(1, 4), seed=number, longest=9)
        records = [{"text": text, "id": f"{number}-{n}"} for n, text in enumerate(texts)]
        lines = [json.dumps(record).encode() for record in records]
        for line in rng.sample(ODD_LINES, rng.randint(0, 2)):
            lines.insert(rng.randint(0, len(lines)), line)
        jsonl = b"\n".join(lines) + rng.choice([b"", b"\n", b"\r\n\n"])
        kinds = [
            *[(".txt", "\n\n".join(texts).encode()), (".jsonl", jsonl)] * 6,
            *[(".txt", b""), (".jsonl", b""), (".jsonl", b"\n"), (".json", jsonl), (".jsonl.gz", jsonl)],
            (".txt", codecs.BOM_UTF8 + texts[0].encode()),
            (".txt", texts[0].encode("utf-16")),
            (".json", json.dumps(records).encode()),
            (".json", json.dumps(records[0], indent=1).encode()),
            (".csv", b"id,text\n1,a\n2,\n"),
        ]
        suffix, content = rng.choice(kinds)
        write_bytes(folder / f"{number:03d}{suffix}", content)
    pq.write_table(pa.table({"text": ["a", "", "b"], "id": [7, 8, None]}), folder / "100.parquet")
    write_bytes(folder / "last.jsonl", b"")
    return folder


@pytest.mark.parametrize(
    ("seed", "settings"),
    list(enumerate([{}, {"id_field": "id", "valid": 0.3}, {"keep_crlf": True}, {"separator": "\n\n"}])),
)
def test_files_read_together_give_the_bytes_of_files_read_alone(tmp_path, tiny, monkeypatch, seed, settings):
    data, options = (
        write_mixed_files(tmp_path / "in", seed),
        {"shard_size": 3000, "max_skipped": 1, **settings},
    )
    tokbin.build(tmp_path / "together", data, tiny, **options)
    stop_partway(tmp_path / "resumed", data, tiny, share=0.01, **options)
    tokbin.build(tmp_path / "resumed", data, tiny, **options)
    monkeypatch.setattr(small_files, "SMALL_BYTES", -1)
    tokbin.build(tmp_path / "alone", data, tiny, **options)
    assert shard_hashes(tmp_path / "together") == shard_hashes(tmp_path / "alone")
    assert shard_hashes(tmp_path / "resumed") == shard_hashes(tmp_path / "alone")


@pytest.mark.parametrize(
    ("suffix", "content", "code"),
    [
        (".jsonl", b"broken\n", Code.NO_USABLE_RECORD),
        (".txt", b"<html>", Code.UNREADABLE_INPUT),
        (".txt", "some text".encode("utf-16-le"), Code.WRONG_ENCODING),
        (".txt", b"a" * 200, Code.RECORD_TOO_LONG),
    ],
)
def test_a_bad_file_among_good_ones_stops_every_run(tmp_path, tiny, suffix, content, code):
    for number in range(9):
        write_bytes(tmp_path / f"in/{number}{suffix}", content if number == 4 else b'{"text": "good"}')
    for _ in range(2):
        with fails(DataError, code, f"in/4{suffix}"):
            tokbin.build(tmp_path / "out", tmp_path / "in", tiny, shard_size=1, max_skipped=1, max_record=100)


def test_a_stored_plan_keeps_its_units_where_a_new_one_would_count_files(tmp_path, tiny, monkeypatch):
    texts = [f"text {number}" for number in range(10)]
    for number, text in enumerate(texts):
        write_bytes(tmp_path / f"in/{number}.txt", text.encode())
    old = tokbin.build(tmp_path / "finished", tmp_path / "in", tiny)
    stop_partway(tmp_path / "stopped", tmp_path / "in", tiny)
    monkeypatch.setattr(units, "SMALL_MEAN_FILE", units.SMALLEST_UNIT // 4)
    assert not tokbin.build(tmp_path / "finished", tmp_path / "in", tiny).changed
    assert tokbin.build(tmp_path / "stopped", tmp_path / "in", tiny).build == old.build
    assert tokbin.build(tmp_path / "new", tmp_path / "in", tiny).stats.n_shards == 3
    assert documents(tmp_path / "new") == expected_ids(tiny, texts)


def test_tasks_share_files_as_well_as_bytes(tmp_path, tiny):
    """By bytes alone, the unit of tiny files would be the lightest, and its task would get another."""
    for number in range(20):
        write_bytes(tmp_path / f"in/a{number}.txt", b"a")
    for name in "bcd":
        write_bytes(tmp_path / f"in/{name}.txt", b"word " * 200)
    assert (
        tokbin.build(tmp_path / "out", tmp_path / "in", tiny, unit_size=1000, task="0/2").stats.n_docs == 20
    )
