import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import documents, expected_ids, fails, make_texts, shard_hashes, stop_partway, write_bytes

import tokbin
from tokbin.errors import Code, DataError
from tokbin.inputs import reader


def lines(*texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture
def build(tmp_path, tiny):
    def call(name, data, **options):
        return tokbin.build(tmp_path / "out", write_bytes(tmp_path / name, data), tiny, **options)

    return call


@pytest.mark.parametrize(
    ("name", "pack"), [("a.tar", tar), ("a.tar.zst", tar), ("a.xz", tar), ("a.zip", zipped)]
)
def test_each_member_is_read_as_a_file(build, tiny, name, pack):
    pq.write_table(pa.table({"text": ["row"]}), table := io.BytesIO())
    members = {
        "./d/a.txt": b"one",
        "d/README.md": b"notes",
        "d/._a.txt": b"\0",
        "d/dataset_info.json": b"{}",
        "d/b.jsonl.gz": gzip.compress(lines("two", None, None, 4, "three")),
        "c.parquet": table.getvalue(),
        "in.xz": lzma.compress(tar({"e.csv": b"text\ncell\n", "deep.zip": zipped({"f.txt": b"last"})})),
        "picture.png": b"\x89",
    }
    result = build(name, pack(members))
    assert documents(result.path) == expected_ids(tiny, ["one", "two", "three", "row", "cell", "last"])
    source = tokbin.read_source(result.path)
    assert [(source.origin(i).file.split(f"/{name}/")[1], source.origin(i).line) for i in (0, 2, 5)] == [
        ("d/a.txt", 1),
        ("d/b.jsonl.gz", 5),
        ("in.xz/deep.zip/f.txt", 1),
    ]
    skipped = [
        record.place.split(f"/{name}/")[1] for record in tokbin.skipped_records(result.path, with_empty=True)
    ]
    assert skipped == [f"d/b.jsonl.gz, line {line}" for line in (2, 3, 4)]
    issues = {issue.code: issue for issue in result.issues}
    assert (issues[Code.FILES_LEFT_OUT].level, issues[Code.FILES_LEFT_OUT].count) == ("info", 4)
    assert f"{name}/d/b.jsonl.gz, line 4" in issues[Code.RECORDS_SKIPPED].message


@pytest.mark.parametrize(
    ("options", "texts"),
    [
        ({"pattern": "a.*t"}, ["1|2"]),
        ({"pattern": "*.tar", "separator": "|"}, ["1", "2", "3"]),
        ({"format": "text"}, ["1|2", "3", "4"]),
    ],
)
def test_flags_apply_to_members(build, tiny, options, texts):
    result = build("x.tar", tar({"a.txt": b"1|2", "b.txt": b"3", "c.md": b"4"}), **options)
    assert documents(result.path) == expected_ids(tiny, texts)


TWO = {"a.txt": b"one", "b.txt": b"two " * 200}
TAR, ZIP = tar(TWO), zipped(TWO)
FLAGS = ZIP.rindex(b"PK\1\2") + 8
BROKEN = {
    "cut-between.tar": (TAR[:1024], Code.TRUNCATED_INPUT),
    "cut-in-header.tar": (TAR[:1100], Code.TRUNCATED_INPUT),
    "cut-in-member.tar": (TAR[:1600], Code.TRUNCATED_INPUT),
    "cut.tgz": (gzip.compress(TAR)[:-4], Code.TRUNCATED_INPUT),
    "header.tar": (TAR[:1024] + b"c" + TAR[1025:], Code.UNREADABLE_INPUT),
    "zeroed.tar": (TAR[:1024] + bytes(512) + TAR[1536:], Code.UNREADABLE_INPUT),
    "preallocated.tar": (TAR[:1024] + bytes(2 << 20), Code.UNREADABLE_INPUT),
    "inner.tar": (tar({"a.txt": b"one", "in.tar": TAR[:1024]}), Code.TRUNCATED_INPUT),
    "cut.zip": (ZIP[:-30], Code.TRUNCATED_INPUT),
    "joined.zip": (ZIP + ZIP, Code.UNREADABLE_INPUT),
    "flipped.zip": (ZIP[:36] + b"?" + ZIP[37:], Code.UNREADABLE_INPUT),
    "encrypted.zip": (ZIP[:FLAGS] + b"\1" + ZIP[FLAGS + 1 :], Code.UNREADABLE_INPUT),
    "page.zip": (b"<html>", Code.UNREADABLE_INPUT),
    "no-data.zip": (zipped({"a.md": b"one"}), Code.NO_USABLE_RECORD),
    "other-field.tar": (tar({"a.txt": b"one", "b.jsonl": b'{"body": "two"}'}), Code.NO_USABLE_RECORD),
    "no-archive.xz": (b"one", Code.UNKNOWN_FORMAT),
    "bomb.zip": (zipped({"a.txt": b"a" * (2 << 20)}), Code.RECORD_TOO_LONG),
    "table-bomb.zip": (zipped({"a.parquet": bytes(2 << 20)}), Code.RECORD_TOO_LONG),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_archive_stops_the_build(build, name):
    with fails(DataError, BROKEN[name][1], name):
        build(name, BROKEN[name][0], max_record="1M")


def test_joined_tars_are_read_and_a_repeated_name_is_a_warning(build):
    result = build("a.tar", TAR + TAR)
    assert result.stats.n_docs == 4
    assert [(i.code, i.count) for i in result.issues if i.level == "warning"] == [(Code.MIXED_FILES, 2)]


def test_repair_goes_on_from_the_middle_of_an_archive(build, tiny):
    texts = make_texts(1500)
    members = {f"{n}.jsonl": lines(*texts[n * 5 : n * 5 + 5], None) for n in range(20)}
    members |= {".hidden": b"", "in.zip": zipped({"large.jsonl": lines(*texts[100:])}), "README": b""}
    result = build("a.tar.gz", tar(members), shard_size="16K")
    assert documents(result.path) == expected_ids(tiny, texts)
    assert tokbin.read_source(result.path).id_of_doc(1499) == "a.tar.gz/in.zip/large.jsonl:1399"
    before = shard_hashes(result.path)
    for path in sorted(result.path.glob("*/*.bin"))[1::4] + list(result.path.glob("*/*.members.jsonl")):
        path.unlink()
    tokbin.repair_source(result.path)
    assert shard_hashes(result.path) == before


def test_a_stopped_build_resumes_within_an_archive(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 2000)
    path = write_bytes(tmp_path / "a.tar", tar({f"{n}.jsonl": lines(*make_texts(9, n)) for n in range(300)}))
    tokbin.build(tmp_path / "whole", path, tiny, shard_size="30K")
    stop_partway(out := tmp_path / "out", path, tiny, shard_size="30K")
    assert Code.RESUMED in [issue.code for issue in tokbin.build(out, resume=True).issues]
    assert shard_hashes(out) == shard_hashes(tmp_path / "whole")
