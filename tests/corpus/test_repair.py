import shutil

from support import fails, flip_a_bit, shard_hashes, write_bytes

import tokbin
from tokbin import IntegrityError
from tokbin.errors import Code
from tokbin.storage import locate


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


def test_a_whole_unit_comes_back_with_its_manifests_and_its_skip_log(full_source):
    before, lost = shard_hashes(full_source), sorted(full_source.glob("*/*00000-0*"))
    assert {".json", ".jsonl", ".bin"} < {path.suffix for path in lost}
    for path in lost:
        path.unlink()
    assert tokbin.repair_source(full_source).repaired == [str(path.relative_to(full_source)) for path in lost]
    assert shard_hashes(full_source) == before


def test_one_lost_input_keeps_no_other_shard_from_being_made(tmp_path, data, tiny, monkeypatch):
    tokbin.build(out := tmp_path / "out", data, tiny, unit_size="4K")
    for path in [*out.glob("*/*.bin"), data / "a.jsonl"]:
        path.unlink()
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")  # which a repair does not take up unasked
    with fails(tokbin.StorageError, Code.MISSING_FILE, "a.jsonl"):
        tokbin.repair_source(out, workers=1)
    source = tokbin.read_source(out)
    assert all(len(source.doc(i)) for i in range(120, 300))


def test_a_source_without_inputs_is_called_whole_or_beyond_repair(tmp_path, texts, tiny):
    source = tokbin.Dataset(tmp_path).write("notes", texts, tiny).path
    assert tokbin.repair_source(source).repaired == []
    flip_a_bit(next(source.glob("*/*.bin")))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "no input files"):
        tokbin.repair_source(source)


def test_repair_installs_nothing_that_does_not_match(tmp_path, full_source):
    flip_a_bit(path := min(full_source.glob("*/train-*.bin")))
    damaged = shutil.copy(path, tmp_path / "damaged")
    write_bytes(tmp_path / "a.jsonl", (tmp_path / "a.jsonl").read_bytes().replace(b"the", b"THE"))
    with fails(IntegrityError, Code.CANNOT_REPAIR, "a.jsonl now gives other bytes"):
        tokbin.repair_source(full_source)
    assert path.read_bytes() == damaged.read_bytes()


def test_repair_reads_the_inputs_where_they_now_are(tmp_path, data, tiny, cli):
    tokbin.build(out := tmp_path / "out", data, tiny, unit_size="8K")
    before = shard_hashes(out)
    for path in out.glob("*/*.bin"):
        path.unlink()
    cli("build", out, "--repair", "--from", data.rename(tmp_path / "moved"))
    assert shard_hashes(out) == before


# Last, since every job takes Ray while this process is connected to it.
def test_repair_runs_on_ray(bucket, data, tiny, cli, local_ray, monkeypatch):
    tokbin.build(bucket, data, tiny, unit_size="8K", shard_size="2K", executor="threads")
    before, root = shard_hashes(bucket), locate(bucket)
    lost = sorted(entry.name for entry in root.walk() if "-01." in entry.name)
    root.delete(lost)
    monkeypatch.setattr("tokbin.corpus.repair.RepairWorker.run", None)  # so no thread can do it
    assert cli("build", bucket, "--repair", "--executor", "ray")["result"]["repaired"] == lost
    assert shard_hashes(bucket) == before
