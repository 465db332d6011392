"""Runs the real driver over work that does nothing: FOLDER TOKENIZER EXECUTOR WORKERS.

Prints units, seconds, this process's CPU seconds, and its peak bytes.
"""

import asyncio
import importlib
import itertools
import pickle
import re
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import tokbin
from tokbin.format import names
from tokbin.format.crc import Crcs
from tokbin.format.manifest import START, Cursor, ShardManifest, SplitCounts
from tokbin.format.plan import StoredFile
from tokbin.jobs import execution
from tokbin.jobs.job import Report, Task, Worker
from tokbin.jobs.ray_setup import PrivateRay
from tokbin.jobs.resume import Committed
from tokbin.write import publish
from tokbin.write.build import BuildJob

REAL_ACTORS = 2
UNIT_SECONDS = 5  # in a crowd; a real unit of a big build takes longer


class IdleWorker(Worker):
    def run(self, task: Task) -> Iterator[Report]:
        """Reports as a real worker does, a manifest of the usual size included."""
        yield Report(task.unit.size, is_flushing=True)
        shard = names.shard_name(task.number, 0)
        files = {names.split_file("train", shard, kind): StoredFile(8, "0" * 64) for kind in ("bin", "ends")}
        splits = {"train": SplitCounts(4_000_000, 1000, 4, list(range(16)), START, crcs=Crcs(1, 1))}
        manifest = ShardManifest(
            shard=shard,
            start=START,
            stop=Cursor(0, 1),
            last=True,
            files=files,
            splits=splits,
            skipped={},
            first_fault=None,
        )
        yield Report(task.unit.size, Committed(manifest, "0" * 64))


class Crowd:
    """One actor in the place of hundreds, since a thousand real ones need 150 GB."""

    async def start(self, _: str, pickled: bytes, __: str) -> tuple[Any, None]:
        from tokbin.jobs.ray_executor import Node

        if not hasattr(self, "worker"):
            self.worker = pickle.loads(pickled)[0]
        return Node("a node", ""), None

    async def run(self, task: Task, report_seconds: float) -> AsyncIterator[Report]:
        for _ in range(UNIT_SECONDS // max(round(report_seconds), 1)):
            await asyncio.sleep(max(round(report_seconds), 1))
            yield Report()
        for report in self.worker.run(task):
            yield report


class _Member:
    def __init__(self, crowd: Any) -> None:
        self.start, self.run = crowd.start, crowd.run
        self.use_cpus = SimpleNamespace(remote=lambda _: None)


def _use_crowds(stack: ExitStack, workers: int) -> None:
    """The driver has the same calls and streams to handle as with an actor each."""
    import ray

    from tokbin.jobs import ray_executor

    real_init = ray_executor.RayExecutor.__init__

    def init(executor: Any, *arguments: Any) -> None:
        real_init(executor, *arguments)
        kind = ray.remote(num_cpus=0, max_concurrency=2 * workers)(Crowd)
        crowds = itertools.cycle([kind.remote() for _ in range(REAL_ACTORS)])
        executor._actor_class = SimpleNamespace(remote=lambda: _Member(next(crowds)))

    stack.enter_context(patch.object(ray_executor.RayExecutor, "__init__", init))
    stack.enter_context(patch.object(execution, "PrivateRay", lambda _: PrivateRay(REAL_ACTORS)))
    stack.enter_context(patch.object(ray, "kill", lambda _: None))


def main(folder: str, tokenizer: str, executor: str, workers: str) -> None:
    with ExitStack() as stack:
        stack.enter_context(patch.object(BuildJob, "worker", lambda _: IdleWorker()))
        stack.enter_context(patch.object(publish, "first_lost_file", lambda *_: None))  # none was written
        if executor == "ray" and int(workers) > REAL_ACTORS:
            _use_crowds(stack, int(workers))
        cpu = time.process_time()
        options = {"executor": executor, "workers": int(workers), "unit_size": 4096, "overwrite": True}
        result = tokbin.build(f"{folder}/out-{time.time()}", f"{folder}/in", tokenizer, **options)
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    print(result.stats.n_shards, result.seconds, time.process_time() - cpu, peak)


if __name__ == "__main__":
    importlib.import_module(__spec__.name).main(*sys.argv[1:])  # under a name that actors can import
