"""Runs each program that turns files into shards, and reads back what it wrote."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.build.bench import Bench
from benchmarks.build.job import Job, checksums, cut
from benchmarks.harness.processes import Finished
from benchmarks.harness.venvs import DATATROVE, GIGATOKEN, OLD_TOKBIN, Peer


@dataclass(frozen=True)
class Run:
    work_seconds: float
    process_seconds: float
    checksums: np.ndarray
    n_bytes: int = 0
    tokenizer_seconds: float = 0.0
    """The part of the work that it spent in `tokenizers`, if it says."""


def run_tokbin(
    bench: Bench, job: Job, executor: str, workers: int, flags: Sequence[str] = ()
) -> tuple[Finished, dict[str, Any]]:
    """The command that a user would type. Returns its process and the result that it printed."""
    command = [sys.executable, "-m", "tokbin", "build", f"{job.out}/source", "--json"]
    command += [word for path in job.inputs for word in ("--from", path)]
    command += ["--tokenizer", job.tokenizer, "--eos-token", job.eos_token]
    command += ["--executor", executor, "--workers", str(workers), *flags]
    process = bench.run(command)
    return process, json.loads(process.stdout)["result"]


def tokbin_build(bench: Bench, inputs: list[Path], executor: str) -> Run:
    import tokbin

    with bench.job(inputs, with_eos=True) as job:
        process, result = run_tokbin(bench, job, executor, len(bench.cores))
        source = tokbin.read_source(f"{job.out}/source")
        written = checksums(map(source.doc, range(source.n_docs)), job.dtype)
        return Run(result["work_seconds"], process.seconds, written, len(source) * source.dtype.itemsize)


@dataclass(frozen=True)
class PeerWriter:
    """A peer's program, which prints the seconds of its work, and the reader of its output."""

    peer: Peer
    module: str
    documents: Callable[[Job], Iterator[np.ndarray]]

    def build(self, bench: Bench, inputs: list[Path]) -> Run:
        with bench.job(inputs, with_eos=True) as job:
            process = bench.run_contender(self.peer.python(), self.module, job)
            work, *in_tokenizer = map(float, process.stdout.splitlines()[-1].split())
            return Run(work, process.seconds, checksums(self.documents(job), job.dtype), 0, *in_tokenizer)


def _gigatoken_documents(job: Job) -> Iterator[np.ndarray]:
    for shard in sorted(Path(job.out).glob("*.bin")):
        yield from cut(np.fromfile(shard, job.dtype), np.fromfile(shard.with_suffix(".ends"), np.int64))


def _datatrove_documents(job: Job) -> Iterator[np.ndarray]:
    for shard in sorted(Path(job.out).glob("*.ds")):
        yield from cut(np.fromfile(shard, job.dtype), np.fromfile(f"{shard}.index", np.uint64))


def _old_tokbin_documents(job: Job) -> Iterator[np.ndarray]:
    source = Path(job.out, "source")
    ids = np.concatenate([np.fromfile(shard, job.dtype) for shard in sorted(source.glob("train-*.bin"))])
    return cut(ids, np.load(source / "train-offsets.npy")[1:])


FAST_PEERS = [PeerWriter(GIGATOKEN, "gigatoken_files", _gigatoken_documents)]
SLOW_PEERS = [
    PeerWriter(DATATROVE, "datatrove_files", _datatrove_documents),
    PeerWriter(OLD_TOKBIN, "old_tokbin_files", _old_tokbin_documents),
]
