import numpy as np
import pytest
from support import documents

import tokbin
from tokbin import Loader
from tokbin.read import shards


@pytest.mark.parametrize("page", [2, 4096])
@pytest.mark.parametrize("block_size", [5, 64, 3000])
def test_boundaries_come_from_the_stored_ends(tmp_path, data, texts, tiny, monkeypatch, page, block_size):
    monkeypatch.setattr(shards, "PAGE", page)
    tokbin.build(tmp_path / "out", data, tiny, eos=False, shard_size="5K")
    firsts = set(np.cumsum([0, *map(len, documents(tmp_path / "out"))]).tolist())
    for batch in Loader(tokbin.read_source(tmp_path / "out"), block_size, 4, total_steps=10):
        assert not batch.has_boundaries
        expected = []
        for start in batch.starts.tolist():
            for offset in range(block_size):
                expected.append(0 if offset == 0 or start + offset in firsts else expected[-1] + 1)
        assert batch.positions.shape == batch.inputs.shape and batch.positions.ravel().tolist() == expected
        assert batch.cu_seqlens.tolist() == [*np.flatnonzero(np.array(expected) == 0), 4 * block_size]
        assert (batch.cu_seqlens.dtype, batch.max_seqlen) == (np.int32, max(expected) + 1)
