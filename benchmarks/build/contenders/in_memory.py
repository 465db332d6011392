"""The loop that times every contender on text in memory."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.build.job import Job, Report, checksums
from benchmarks.harness import forks

BATCH_BYTES = 3_000_000

Loaded = TypeVar("Loaded")
Batch = TypeVar("Batch")
Encoded = TypeVar("Encoded")


def save_texts(texts: Iterable[str], path: Path) -> None:
    """Each text after its length: many processes load it, and JSON would take longer than the encoding."""
    with path.open("wb") as file:
        for text in texts:
            data = text.encode()
            file.write(len(data).to_bytes(8, "little") + data)


def time_encoding(
    job: Job,
    *,
    load: Callable[[], Loaded],
    prepare: Callable[[list[bytes]], Batch],
    encode: Callable[[Loaded, Batch], Encoded],
    documents: Callable[[Encoded], Iterable[np.ndarray]],
) -> None:
    """Only `encode` is timed: each library gets its input, and gives its output, in the form it likes.

    A job without inputs takes them from stdin, and encodes each in a fork.
    """
    started = time.perf_counter()
    loaded = load()
    encode(loaded, prepare([b"a"]))  # whatever a library sets up on its first call is start-up
    load_seconds = time.perf_counter() - started

    def measure(path: str) -> None:
        batches = [prepare(texts) for texts in _batches(path)]
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before = _peak_bytes()
        seconds = 0.0
        found = []
        for batch in batches:
            started = time.perf_counter()
            encoded = encode(loaded, batch)
            seconds += time.perf_counter() - started
            found.append(checksums(documents(encoded), job.dtype))
            del encoded
        job.report(Report(seconds, load_seconds, _peak_bytes() - before, np.concatenate(found)))

    if job.inputs:
        measure(job.inputs[0])
    else:
        forks.serve(measure)


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _batches(path: str) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    with open(path, "rb") as file:
        while length := int.from_bytes(file.read(8), "little"):
            batch.append(file.read(length))
            size += length
            if size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
