import numpy as np
import pytest

from tests.read.rows import by_source, rows_of
from tokbin import Loader


@pytest.mark.parametrize("options", [{}, {"shuffle_block": 4}, {"shuffle": False}])
def test_every_window_comes_once_an_epoch(mix, options):
    batches = list(Loader(mix, 64, 8, total_steps=300, **options))
    flat = {name: source[:] for name, source in zip(mix.names, mix.sources, strict=True)}
    for batch in batches:
        assert batch.tokens.tolist() == [
            flat[name][start : start + 65].tolist() for name, start in rows_of([batch])
        ]
        assert (batch.inputs[:, 1:] == batch.targets[:, :-1]).all() and batch.inputs.shape == (8, 64)
    for name, starts in by_source(rows_of(batches)).items():
        windows = list(range(0, len(flat[name]) - 64, 64))
        first, second = starts[: len(windows)], starts[len(windows) : 2 * len(windows)]
        assert sorted(first) == sorted(second) == windows
        assert (first == second == windows) == ("shuffle" in options) == (first == second)


@pytest.mark.parametrize(("first", "last"), [(0.1, 0.5), (1e-5, 1e-3), (0, 0.01)])
def test_weights_hold_on_every_prefix_of_a_dense_schedule(mix, first, last):
    shares = np.linspace(first, last, 600)
    schedule = {
        step: {"web": 0.7 * (1 - x), "books": 0.3 * (1 - x), "code": x} for step, x in enumerate(shares)
    }
    drawn = [batch.sources.count("code") for batch in Loader(mix, 8, 32, schedule=schedule, total_steps=600)]
    assert np.abs(np.cumsum(drawn) - 32 * shares.cumsum()).max() < 2
