"""Reading a mapped source none of whose pages are in memory."""

import gc
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tokbin
from benchmarks.harness.rounds import summary
from benchmarks.harness.tables import print_table
from benchmarks.read import data

BLOCK = 2048


def _loader(source: tokbin.Source, steps: int, shuffle: bool = True, shuffle_block: int = 1) -> int:
    loader = tokbin.Loader(source, BLOCK, 32, total_steps=steps, shuffle=shuffle, shuffle_block=shuffle_block)
    return sum(batch.tokens.nbytes for batch in loader)


def _sampled(source: tokbin.Source, n: int, length: int) -> int:
    return source.sample_windows(n, length, np.random.default_rng(0)).nbytes


def _windows(source: tokbin.Source, starts: list[int]) -> int:
    return sum(source.window(start * BLOCK, BLOCK).nbytes for start in starts)


# Each gives the bytes that it asked for.
READERS: dict[str, Callable[[tokbin.Source], int]] = {
    "Loader, shuffled": partial(_loader, steps=10),
    "Loader, shuffle_block=256": partial(_loader, steps=768, shuffle_block=256),
    "Loader, in order": partial(_loader, steps=768, shuffle=False),
    "sample_windows of 2,048": partial(_sampled, n=320, length=BLOCK),
    "sample_windows of 131,072": partial(_sampled, n=100, length=131072),
    "window, at random": partial(
        _windows, starts=np.random.default_rng(0).integers(131072, size=320).tolist()
    ),
    "window, in order": partial(_windows, starts=list(range(24576))),
    "one slice of 100 MB": lambda source: source[: 50 * 10**6].nbytes,
}


def _bytes_from_disk() -> int:
    return int(Path("/proc/self/io").read_text().partition("read_bytes:")[2].split()[0])


def _measure(folder: Path, read: Callable[[tokbin.Source], int]) -> tuple[float, float]:
    gc.collect()  # a page that is still mapped would stay
    for path in folder.glob("*/*.bin"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    source = tokbin.read_source(folder)
    before, began = _bytes_from_disk(), time.perf_counter()
    used = read(source)
    return (time.perf_counter() - began) * 1e3, (_bytes_from_disk() - before) / used


def report(folder: Path, rounds: int) -> None:
    data.link_source(folder / "web", data.write_shard(folder, 1 << 28, sparse=False), 1)
    rows = []
    for name, read in READERS.items():
        times, excess = zip(*(_measure(folder / "web", read) for _ in range(rounds)), strict=True)
        rows.append([name, summary(times), summary(excess)])
    print_table("A cold shard of 512 MiB", ["reader", "ms", "bytes read for each used"], rows)
