import numpy as np
import pytest
from support import expected_ids, make_texts, write_jsonl

import tokbin
from tokbin import Loader


@pytest.fixture(scope="module", params=["5K", "1M"])
def uneven(request, tmp_path_factory, tiny):
    """A source, and where its documents start. In one shard, a guess at a document's number is far off."""
    folder, texts = tmp_path_factory.mktemp("uneven"), ["a"] * 12_000 + make_texts(600) + ["b"] * 12_000
    tokbin.build(
        folder / "out", write_jsonl(folder / "a.jsonl", texts), tiny, eos=False, shard_size=request.param
    )
    lengths = map(len, expected_ids(tiny, texts, eos=None))
    return tokbin.read_source(folder / "out"), set(np.cumsum([0, *lengths]).tolist())


@pytest.mark.parametrize("block_size", [5, 64, 6000])
def test_boundaries_come_from_the_stored_ends(uneven, block_size):
    source, firsts = uneven
    for batch in Loader(source, block_size, 4, total_steps=10):
        expected = []
        for start in batch.starts.tolist():
            for offset in range(block_size):
                expected.append(0 if offset == 0 or start + offset in firsts else expected[-1] + 1)
        assert batch.positions.shape == batch.inputs.shape and batch.positions.ravel().tolist() == expected
        assert batch.cu_seqlens.tolist() == [*np.flatnonzero(np.array(expected) == 0), 4 * block_size]
        assert (batch.cu_seqlens.dtype, batch.max_seqlen) == (np.int32, max(expected) + 1)
