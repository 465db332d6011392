import random
import shutil

import pytest
from support import fails, shard_hashes, upload, write_bytes, write_jsonl

import tokbin
from tokbin import IntegrityError
from tokbin.errors import Code


@pytest.fixture
def source(tmp_path, texts, tiny):
    """With every kind of file."""
    path = write_jsonl(tmp_path / "a.jsonl", texts[:60])
    write_bytes(path, b"broken\n" + path.read_bytes())
    tokbin.build(
        tmp_path / "corpus/web", path, tiny, valid=0.3, id_field="id", unit_size="8K", shard_size=1200
    )
    return tmp_path / "corpus/web"


def flip(path, seed=0):
    data, rng = bytearray(path.read_bytes()), random.Random(seed)
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


def test_a_flipped_bit_in_any_file_gives_exit_3_and_its_name(source, cli):
    files = [path for path in source.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".bin", ".ends", ".ids", ".origins", ".jsonl"}
    assert cli("verify", source)["result"]["n_files"] == len(files)
    for seed, path in enumerate(files):
        whole = path.read_bytes()
        flip(path, seed)
        document = cli("verify", source.parent)
        assert (document["exit_code"], document["result"]["ok"]) == (3, False)
        assert str(path) in document["error"]["what"]
        path.write_bytes(whole)


def test_one_run_names_all_damage_also_on_s3(source, bucket):
    first, second = sorted(source.glob("*/train-*.bin"))[:2]
    flip(first)
    second.unlink()
    (source.parent / "mix.json").write_text('{"web": 1, "absent": 1}')
    report = tokbin.verify_source(upload(source.parent, bucket))
    assert [problem.file.rpartition("/")[2] for problem in report.problems] == [
        "absent",
        first.name,
        second.name,
    ]


def test_repair_makes_just_the_damaged_shards_again(tmp_path, source, tiny, cli):
    before, untouched = shard_hashes(source), max(source.glob("*/train-*.bin"))
    inode = untouched.stat().st_ino
    flip(next(source.glob("*/*-00000-01.bin")))
    flip(next(source.glob("*/00000-00.json")))
    next(source.glob("*/*-00001-00.ends")).unlink()
    (tmp_path / "a.jsonl").touch()
    assert len(cli("build", source, "--repair")["result"]["repaired"]) == 3
    assert shard_hashes(source) == before and untouched.stat().st_ino == inode
    assert len(list(source.iterdir())) == 2

    flip(next(source.glob("*/tokenizer/tokenizer.json")))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "--tokenizer"):
        tokbin.repair_source(source)
    tokbin.repair_source(source, tiny)
    assert tokbin.verify_source(source).ok


def test_repair_needs_the_same_tokens_but_not_the_same_words(source, monkeypatch):
    before = shard_hashes(source)
    monkeypatch.setattr("tokbin.inputs.json_record._why_not_json", lambda line: "worded otherwise")
    flip(next(source.glob("*/*-00000-00.bin")))
    tokbin.repair_source(source)
    assert shard_hashes(source) == before
    flip(next(source.glob("*/00000-00.skipped.jsonl")))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "other bytes"):
        tokbin.repair_source(source)


def test_repair_installs_nothing_that_does_not_match(tmp_path, source):
    flip(path := min(source.glob("*/train-*.bin")))
    damaged = shutil.copy(path, tmp_path / "damaged")
    write_bytes(tmp_path / "a.jsonl", (tmp_path / "a.jsonl").read_bytes().replace(b"the", b"THE"))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "a.jsonl now gives other bytes"):
        tokbin.repair_source(source)
    assert path.read_bytes() == damaged.read_bytes()
