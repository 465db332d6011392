"""Encoding one unit on several CPUs, for a file that cannot be cut into units, such as a large .gz.

Only the encoding is shared out. Batches are read and written in order, so the shards are the same.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from tokbin.errors import TokbinError
from tokbin.jobs.job import MOST_THREADS
from tokbin.write.encoding import UnitEncoder
from tokbin.write.reading import READ_AHEAD_BYTES
from tokbin.write.shaping import Texts
from tokbin.write.shards import Documents

# Another encoder starts with cold caches, which only a long unit repays.
BYTES_BEFORE_SHARING = 32 << 20

T = TypeVar("T")


def encode_in_order(
    batches: Iterator[tuple[Texts, T]],
    encoders: list[UnitEncoder],
    new_encoder: Callable[[], UnitEncoder],
    cpus: Callable[[], int],
) -> Generator[tuple[Texts, T, Documents], None, None]:
    """Each batch with its documents, which last until the next is asked for.

    `cpus` says how many batches may be in hand at the moment. `encoders` starts with one, and gains the rest.
    """
    pending: deque[tuple[Texts, T, Future[Documents]]] = deque()
    idle, n_bytes = list(encoders), 0

    def encode(batch: Texts) -> Documents:
        try:
            encoder = idle.pop()
        except IndexError:
            encoders.append(encoder := new_encoder())
        documents = encoder.encode(batch)
        documents = replace(documents, ids=documents.ids.copy(), ends=documents.ends.copy())
        idle.append(encoder)
        return documents

    def finish_until_room(width: int) -> Generator[tuple[Texts, T, Documents], None, None]:
        while len(pending) >= width or sum(each[0].weight for each in pending) > width * READ_AHEAD_BYTES:
            batch, extra, future = pending.popleft()
            yield batch, extra, future.result()

    # Leaving waits for the batches in hand, since the worker's next unit takes over the first encoder.
    with ThreadPoolExecutor(MOST_THREADS, "tokbin-encode") as pool:
        while True:
            try:
                batch, extra = next(batches)
            except StopIteration:
                break
            except TokbinError:
                yield from finish_until_room(1)  # what came before the damage may fill a shard, which is kept
                raise
            width = cpus() if n_bytes >= BYTES_BEFORE_SHARING else 1
            n_bytes += len(batch.texts.joined)
            if width > 1:
                pending.append((batch, extra, pool.submit(encode, batch)))
            yield from finish_until_room(width)
            if width == 1:
                yield batch, extra, encoders[0].encode(batch)
        yield from finish_until_room(1)
