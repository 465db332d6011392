import numpy as np
import pyarrow as pa
import pytest
from support import expected_ids

from tests.tokenizer.api.cases import rows


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()])
def test_arrow_arrays(tokenizer, tiny, texts, kind):
    texts = ["", *texts[:50], ""]
    array, expected = pa.array(texts, kind), expected_ids(tiny, texts, eos=None)
    assert rows(tokenizer.encode_flat(array[3:])) == expected[3:]
    assert rows(tokenizer.encode_flat(pa.chunked_array([array[:1], array[:0], array[1:]]))) == expected
    assert [each.ids for each in tokenizer.encode_batch(pa.array(texts))] == expected


def test_nothing_and_half_a_surrogate(tokenizer):
    ids, offsets = tokenizer.encode_flat([])
    assert (ids.dtype, ids.tolist(), offsets.tolist()) == (np.uint16, [], [0])
    assert rows(tokenizer.encode_flat(["", ""], eos=True)) == [[tokenizer.eos_id]] * 2
    assert tokenizer.encode("").ids == tokenizer.encode_batch([], padding=True, pad_id=0) == []
    assert tokenizer("a\ud800").ids == tokenizer.encode_batch(["a\ud800"])[0].ids == tokenizer("a\ufffd").ids
