"""Runs the real driver over work that does nothing: FOLDER TOKENIZER EXECUTOR WORKERS UNIT_SECONDS.

Prints units, seconds, this process's CPU seconds, and its peak bytes.
"""

import importlib
import itertools
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import tokbin
from tokbin.format import names
from tokbin.format.manifest import Cursor, Manifest, SplitCounts
from tokbin.format.plan import StoredFile
from tokbin.write import driver, publisher
from tokbin.write.shard_writer import Committed
from tokbin.write.task import Report, Task
from tokbin.write.worker import BuildJob

REAL_ACTORS = 2


@dataclass(frozen=True)
class IdleJob(BuildJob):
    seconds: float = 0.0

    def worker(self, *, one_cpu: bool) -> Any:
        return self

    def run(self, task: Task) -> Iterator[Report]:
        """Reports as a real worker does, a manifest of the usual size included."""
        for _ in range(int(self.seconds)):
            time.sleep(1)
            yield Report()
        yield Report(task.unit.size, is_encoded=True)
        shard, start = names.shard_name(task.number, 0), Cursor(0, 0)
        files = {names.split_file("train", shard, kind): StoredFile(8, "0" * 64) for kind in ("bin", "ends")}
        splits = {"train": SplitCounts(4, 1, 4, list(range(16)), start)}
        manifest = Manifest(shard, start, Cursor(0, 1), True, splits, {}, None, files)
        yield Report(task.unit.size, Committed(manifest, "0" * 64))


class _Alias:
    """One more worker as the driver sees it, served by an actor that exists already."""

    def __init__(self, actor: Any) -> None:
        self.start, self.run, self.stop = actor.start, actor.run, actor.stop


def _share_actors(stack: ExitStack, workers: int) -> None:
    """A thousand real actors need 150 GB. The driver has the same calls and streams to handle either way."""
    import ray

    real_remote = ray.remote

    def remote(**_: object) -> Any:
        def make(kind: type) -> Any:
            crowded = real_remote(num_cpus=0, max_concurrency=2 * workers)(kind)
            actors = itertools.cycle([crowded.remote() for _ in range(REAL_ACTORS)])
            return type("Aliases", (), {"remote": lambda: _Alias(next(actors))})

        return make

    stack.enter_context(patch.object(ray, "remote", remote))
    stack.enter_context(patch.object(ray, "kill", lambda _: None))
    stack.enter_context(patch("tokbin.write.execution.min", lambda *_: REAL_ACTORS, create=True))


def main(folder: str, tokenizer: str, executor: str, workers: str, seconds: str) -> None:
    with ExitStack() as stack:
        stack.enter_context(patch.object(driver, "BuildJob", lambda *parts: IdleJob(*parts, float(seconds))))
        stack.enter_context(patch.object(publisher, "first_lost_file", lambda *_: None))  # none was written
        if executor == "ray" and int(workers) > REAL_ACTORS:
            _share_actors(stack, int(workers))
        cpu = time.process_time()
        options = {"executor": executor, "workers": int(workers), "unit_size": 4096, "overwrite": True}
        result = tokbin.build(f"{folder}/out-{time.time()}", f"{folder}/in", tokenizer, **options)
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    print(result.stats.n_shards, result.seconds, time.process_time() - cpu, peak)


if __name__ == "__main__":
    importlib.import_module(__spec__.name).main(*sys.argv[1:])  # under a name that actors can import
