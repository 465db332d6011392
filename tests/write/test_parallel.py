"""A file that is one unit is encoded on the CPUs that are idle."""

import gzip
import threading

import pytest
from support import fails, make_texts, shard_hashes, write_jsonl

import tokbin
from tokbin.errors import Code
from tokbin.inputs import reader
from tokbin.jobs import execution, job
from tokbin.write import encoding, parallel

OPTIONS = {"shard_size": "30K", "valid": 0.2, "id_field": "id", "executor": "threads"}


@pytest.fixture
def packed(tmp_path):
    texts = make_texts(400)
    texts[::50] = [""] * 8
    path = tmp_path / "a.jsonl.gz"
    path.write_bytes(gzip.compress(write_jsonl(tmp_path / "a.jsonl", texts).read_bytes()))
    return path


@pytest.fixture
def encoders(monkeypatch):
    """Four CPUs and small batches. Gives the encoders that ran, and holds the first until another has."""
    for module in (execution, job):
        monkeypatch.setattr(module, "usable_cpus", lambda: 4)
    monkeypatch.setattr(reader, "BATCH_BYTES", 3000)
    monkeypatch.setattr(parallel, "BYTES_BEFORE_SHARING", 6000)
    real, seen, is_overtaken = encoding.UnitEncoder.encode, set(), threading.Event()

    def encode(self, batch):
        is_first = not seen or seen == {self}
        seen.add(self)
        documents = real(self, batch)
        if not is_first:
            is_overtaken.set()
        elif threading.current_thread().name.startswith("tokbin-encode"):
            assert is_overtaken.wait(30)
        return documents

    monkeypatch.setattr(encoding.UnitEncoder, "encode", encode)
    return seen


@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_idle_cpus_give_the_bytes_that_one_does(tmp_path, packed, tiny, encoders, engine):
    tokbin.build(tmp_path / "one", packed, tiny, workers=1, engine=engine, **OPTIONS)
    assert len(encoders) == 1
    encoders.clear()
    tokbin.build(tmp_path / "four", packed, tiny, engine=engine, **OPTIONS)
    assert 1 < len(encoders) <= 4
    assert shard_hashes(tmp_path / "four") == shard_hashes(tmp_path / "one")


def test_shards_before_the_damage_are_kept_as_with_one_cpu(tmp_path, packed, tiny, encoders):
    packed.write_bytes(packed.read_bytes()[:-200])
    kept = []
    for workers in (1, 4):
        encoders.clear()
        with fails(tokbin.DataError, Code.TRUNCATED_INPUT, packed):
            tokbin.build(
                tmp_path / str(workers),
                packed,
                tiny,
                workers=workers,
                **OPTIONS | {"shard_size": "4K", "valid": None, "id_field": None},
            )
        kept.append({path.name: path.read_bytes() for path in (tmp_path / str(workers)).rglob("*.bin")})
    assert len(encoders) > 1 and kept[0] and kept[0] == kept[1]
