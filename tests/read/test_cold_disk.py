import os
import resource

import numpy as np
import pytest

import tokbin
from tests.read.test_scale import make_source
from tokbin import Loader

N_TOKENS = 16 << 20


@pytest.fixture
def cold(tmp_path):
    """Gives the bytes that a reader takes from the disk, and how often it stops to wait for one page."""
    [path] = make_source(tmp_path / "web", [N_TOKENS])
    with path.open("wb") as file:
        np.ones(N_TOKENS, "<u2").tofile(file)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    source = tokbin.read_source(tmp_path / "web")

    def measure(read):
        before = resource.getrusage(resource.RUSAGE_THREAD)
        read(source)
        after = resource.getrusage(resource.RUSAGE_THREAD)
        if after.ru_inblock == before.ru_inblock:
            pytest.skip("this file system has no disk, or does not count its reads")
        return (after.ru_inblock - before.ru_inblock) * 512, after.ru_majflt - before.ru_majflt

    return measure


@pytest.mark.parametrize(
    "read",
    [
        lambda source: list(Loader(source, 4096, 2, total_steps=50)),
        lambda source: source.sample_windows(100, 4096, np.random.default_rng(0)),
        lambda source: [source.window(n * 1_234_567 % (N_TOKENS - 4096), 4096) for n in range(100)],
    ],
    ids=["loader", "sample_windows", "window"],
)
def test_random_windows_read_little_more_than_their_own_pages(cold, read):
    n_bytes, n_faults = cold(read)
    assert n_bytes < 3 * 100 * (8192 + resource.getpagesize()) and n_faults < 50


@pytest.mark.parametrize(
    "read",
    [
        lambda source: list(Loader(source, 1024, 1, total_steps=8, shuffle=False)),
        lambda source: [source.window(n * 1024, 1024) for n in range(8)],
    ],
    ids=["loader", "window"],
)
def test_reading_in_order_still_reads_ahead(cold, read):
    assert cold(read)[0] > 2 * 8 * 2048
