import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import expected_ids

from tests.tokenizer.api.cases import rows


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
