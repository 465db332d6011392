import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from support import expected_ids

from tests.tokenizer.cases import rows


def test_threads_share_one(tokenizer, tiny, texts):
    def work(first):
        mine = texts[first::8]
        return [tokenizer(text).ids for text in mine], rows(tokenizer.encode_flat(mine))

    expected = expected_ids(tiny, texts, eos=None)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [(expected[first::8],) * 2 for first in range(8)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_other_threads_encode(tokenizer, texts):
    expected, is_over = tokenizer.count_tokens(texts), threading.Event()

    def keep_busy():
        while not is_over.is_set():
            tokenizer.count_tokens(texts[0] * 100)

    def check():
        assert tokenizer.count_tokens(texts) == expected

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            pool.submit(keep_busy)
        child.start()
        is_over.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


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
