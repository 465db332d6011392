import random
from itertools import chain

import numpy as np
import pytest
from support import expected_ids, fails

import tokbin
from tokbin import ConfigError, FormatError, IntegrityError, OutOfRangeError
from tokbin.errors import Code


@pytest.fixture
def path(tmp_path, data, tiny):
    tokbin.build(tmp_path / "corpus/web", data, tiny, unit_size=3000, shard_size=2000)
    return tmp_path / "corpus/web"


def test_a_source_reads_as_one_array_across_its_shards(path, tiny, texts):
    source, rng = tokbin.read_source(path), random.Random(0)
    flat = list(chain.from_iterable(expected_ids(tiny, texts)))
    assert (len(source), source.n_docs, source.dtype) == (len(flat), len(texts), np.uint16)
    assert source.n_shards == len(list(path.rglob("*.bin"))) > 10
    assert source[:].tolist() == flat
    for _ in range(200):
        start, stop = (rng.randrange(-len(flat) - 5, len(flat) + 5) for _ in range(2))
        part = slice(start, stop, rng.choice([None, 3, -2]))
        assert source[part].tolist() == flat[part]
    assert (source[-1], source[np.int32(7)]) == (flat[-1], flat[7])
    assert source.window(100, 5000).tolist() == flat[100:5100]
    assert source.doc(-1).tolist() == expected_ids(tiny, texts[-1:])[0]


def test_positions_outside_are_errors(path):
    source = tokbin.read_source(path)
    for call in (
        lambda: source[len(source)],
        lambda: source.doc(300),
        lambda: source.window(len(source) - 1, 2),
    ):
        with fails(OutOfRangeError, Code.OUT_OF_RANGE, path):
            call()


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(b"short")])
def test_a_missing_or_short_shard_is_named(path, harm):
    harm(file := max(path.rglob("*.bin")))
    source = tokbin.read_source(path)
    with fails(IntegrityError, Code.DAMAGED_FILE, file):
        source[:]


def test_a_wrong_path_or_split_says_what_there_is(path):
    with fails(FormatError, Code.NOT_A_SOURCE, "web"):
        tokbin.read_source(path.parent)
    with fails(ConfigError, Code.NO_SUCH_SPLIT, "it has train"):
        tokbin.read_source(path, "valid")
