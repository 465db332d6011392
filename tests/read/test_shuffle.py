from collections import Counter

import numpy as np
import pytest

from tokbin.read.shuffle import BLOCKS_IN_GROUP, key_of, shuffled


def order(size, seed=0, block=1, draws=None):
    draws = np.asarray(range(size) if draws is None else draws, np.uint64)
    sizes, keys = (np.full(len(draws), value, np.uint64) for value in (size, key_of(seed, "web")))
    return shuffled(draws, sizes, keys, block).astype(np.int64)


@pytest.mark.parametrize("block", [1, 3, 64])
def test_each_epoch_is_a_permutation(block):
    for size in [*range(1, 70), *(4**k + d for k in range(4, 9) for d in (-1, 0, 1))]:
        epochs = order(size, block=block, draws=range(2 * size)).reshape(2, -1)
        assert (np.sort(epochs) == np.arange(size)).all()
        assert size < 20 or (epochs[0] != epochs[1]).mean() > 0.7


@pytest.mark.parametrize("size", [4**8, 4**8 + 1, 100_003])
def test_it_is_neither_linear_nor_weak_in_its_low_bits(size):
    windows = order(size)
    assert abs(np.corrcoef(np.arange(size), windows)[0, 1]) < 0.02
    assert abs(np.corrcoef(windows[1:], windows[:-1])[0, 1]) < 0.02
    assert 0.6 < len(set(np.diff(windows) % size)) / size < 0.66  # 1 - 1/e, if they are random
    cells = np.bincount(np.arange(size) % 16 * 16 + windows % 16)
    assert ((cells - size / 256) ** 2 / (size / 256)).sum() < 320  # chi-squared, 225 degrees of freedom


def test_a_tiny_source_takes_each_order_equally_often():
    counts = Counter(map(tuple, order(4, draws=range(4 * 12_000)).reshape(-1, 4)))
    assert len(counts) == 24 and min(counts.values()) > 400 and max(counts.values()) < 600


def test_blocks_keep_a_group_of_draws_within_a_few_runs():
    windows = np.sort(order(1_000_000, block=50)[: 50 * BLOCKS_IN_GROUP])
    assert (np.diff(windows) > 1).sum() <= BLOCKS_IN_GROUP
    assert np.ptp(windows) > 500_000


def test_the_order_never_changes_since_saved_states_rest_on_it():
    assert order(10**13, draws=[0, 1, 10**13]).tolist() == [1358320312062, 153952794501, 7611408573211]
    assert order(1000, seed=7, block=8, draws=[0, 1, 999]).tolist() == [166, 330, 137]
