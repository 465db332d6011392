"""The same documents written in each input format."""

import bz2
import csv
import gzip
import io
import json
import lzma
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

SEPARATOR = "<|separator|>"
ROWS_AT_ONCE = 1000  # as `datasets` writes them


@dataclass(frozen=True)
class Spelling:
    file_name: str
    write: Callable[[list[str]], bytes]
    settings: dict[str, str] = field(default_factory=dict)
    is_slow: bool = False
    """To compress or to read, so it gets a smaller sample."""


def _jsonl(texts: list[str], key: str | None = None) -> bytes:
    records = (
        {"id": n, **({key: {"text": text}} if key else {"text": text})} for n, text in enumerate(texts)
    )
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def _array(texts: list[str]) -> bytes:
    return b"[" + _jsonl(texts).rstrip().replace(b"\n", b", ") + b"]"


def _table(texts: list[str]) -> pa.Table:
    return pa.table({"id": range(len(texts)), "text": texts})


def _parquet(texts: list[str]) -> bytes:
    pq.write_table(_table(texts), sink := io.BytesIO(), row_group_size=ROWS_AT_ONCE)
    return sink.getvalue()


def _arrow(texts: list[str]) -> bytes:
    table, sink = _table(texts), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, ROWS_AT_ONCE)
    return sink.getvalue()


def _csv(texts: list[str]) -> bytes:
    csv.writer(sink := io.StringIO(), lineterminator="\n").writerows([("id", "text"), *enumerate(texts)])
    return sink.getvalue().encode()


PLAIN = "JSONL"
SPELLINGS = {
    PLAIN: Spelling("a.jsonl", _jsonl),
    "JSONL, gzip": Spelling("a.jsonl.gz", lambda texts: gzip.compress(_jsonl(texts), 6)),
    "JSONL, zstd": Spelling("a.jsonl.zst", lambda texts: pa.compress(_jsonl(texts), "zstd", asbytes=True)),
    "JSONL, bz2": Spelling("a.jsonl.bz2", lambda texts: bz2.compress(_jsonl(texts)), is_slow=True),
    "JSONL, xz": Spelling("a.jsonl.xz", lambda texts: lzma.compress(_jsonl(texts)), is_slow=True),
    "JSONL, UTF-16": Spelling("a.jsonl", lambda texts: _jsonl(texts).decode().encode("utf-16")),
    "JSONL, nested field": Spelling("a.jsonl", lambda texts: _jsonl(texts, "meta"), {"field": "meta.text"}),
    "JSON array": Spelling("a.json", _array),
    "Parquet, snappy": Spelling("a.parquet", _parquet),
    "Arrow stream": Spelling("a.arrow", _arrow),
    "CSV": Spelling("a.csv", _csv),
    "separated text": Spelling(
        "a.txt", lambda texts: SEPARATOR.join(texts).encode(), {"separator": SEPARATOR}
    ),
}
