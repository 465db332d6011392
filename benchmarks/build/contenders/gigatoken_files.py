"""The loop that a user of gigatoken would write: encode a file on all cores, add EOS, write it out."""

import time
from itertools import pairwise
from pathlib import Path

import gigatoken
import numpy as np

from benchmarks.build.job import Job

LONG_DOCUMENT_TOKENS = 300


def with_eos(ids: np.ndarray, offsets: np.ndarray, job: Job) -> np.ndarray:
    # np.insert costs by the token and a loop by the document, so take whichever is cheaper.
    n_docs = len(offsets) - 1
    if len(ids) < LONG_DOCUMENT_TOKENS * n_docs:
        return np.insert(ids.astype(job.dtype, copy=False), offsets[1:], job.eos_id)
    tokens = np.empty(len(ids) + n_docs, job.dtype)
    for earlier, (start, end) in enumerate(pairwise(offsets.tolist())):
        tokens[start + earlier : end + earlier] = ids[start:end]
        tokens[end + earlier] = job.eos_id
    return tokens


def main(job: Job) -> None:
    tokenizer = gigatoken.Tokenizer(job.tokenizer)
    tokenizer.encode_batch([b"a"])  # the first call imports awkward, which is start-up
    started = time.perf_counter()
    for path in job.inputs:
        encoded = tokenizer.encode_files(gigatoken.JsonlFileSource([path], field="text")).layout
        ids, offsets = encoded.content.data, encoded.offsets.data
        shard = Path(job.out, Path(path).name)
        with_eos(ids, offsets, job).tofile(shard.with_suffix(".bin"))
        (offsets + np.arange(len(offsets)))[1:].tofile(shard.with_suffix(".ends"))
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(Job.from_arguments())
