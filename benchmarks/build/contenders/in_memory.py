"""The loop that times every contender of the `kernel` section."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks.build.job import Job, checksums

BATCH_BYTES = 3_000_000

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
    prepare: Callable[[list[bytes]], Batch],
    encode: Callable[[Batch], Encoded],
    documents: Callable[[Encoded], Iterable[np.ndarray]],
) -> None:
    """Only `encode` is timed: each library gets its input, and gives its output, in the form it likes."""
    batches = [prepare(texts) for texts in _batches(job.inputs[0])]
    encode(prepare([b"a"]))  # whatever a library sets up on its first call is start-up
    seconds = 0.0
    found = []
    for batch in batches:
        started = time.perf_counter()
        encoded = encode(batch)
        seconds += time.perf_counter() - started
        found.append(checksums(documents(encoded), job.dtype))
        del encoded
    job.report(seconds, np.concatenate(found))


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
