import shutil

from support import fails, flip_a_bit, shard_hashes, write_bytes

import tokbin
from tokbin import IntegrityError
from tokbin.errors import Code


def test_repair_makes_just_the_damaged_shards_again(tmp_path, full_source, tiny, cli):
    before, untouched = shard_hashes(full_source), max(full_source.glob("*/train-*.bin"))
    inode = untouched.stat().st_ino
    flip_a_bit(next(full_source.glob("*/*-00000-01.bin")))
    flip_a_bit(next(full_source.glob("*/00000-00.json")))
    next(full_source.glob("*/*-00001-00.ends")).unlink()
    (tmp_path / "a.jsonl").touch()
    assert len(cli("build", full_source, "--repair")["result"]["repaired"]) == 3
    assert shard_hashes(full_source) == before and untouched.stat().st_ino == inode
    assert len(list(full_source.iterdir())) == 2

    flip_a_bit(next(full_source.glob("*/tokenizer/tokenizer.json")))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "--tokenizer"):
        tokbin.repair_source(full_source)
    tokbin.repair_source(full_source, tiny)
    assert tokbin.verify_source(full_source).ok


def test_repair_needs_the_same_tokens_but_not_the_same_words(full_source, monkeypatch):
    before = shard_hashes(full_source)
    monkeypatch.setattr("tokbin.inputs.json_record._why_not_json", lambda line: "worded otherwise")
    flip_a_bit(next(full_source.glob("*/*-00000-00.bin")))
    tokbin.repair_source(full_source)
    assert shard_hashes(full_source) == before
    flip_a_bit(next(full_source.glob("*/00000-00.skipped.jsonl")))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "other bytes"):
        tokbin.repair_source(full_source)


def test_repair_installs_nothing_that_does_not_match(tmp_path, full_source):
    flip_a_bit(path := min(full_source.glob("*/train-*.bin")))
    damaged = shutil.copy(path, tmp_path / "damaged")
    write_bytes(tmp_path / "a.jsonl", (tmp_path / "a.jsonl").read_bytes().replace(b"the", b"THE"))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "a.jsonl now gives other bytes"):
        tokbin.repair_source(full_source)
    assert path.read_bytes() == damaged.read_bytes()
