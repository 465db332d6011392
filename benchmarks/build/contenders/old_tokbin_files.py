"""tokbin 0.1.0: one process, in which `tokenizers` spreads each batch over the cores."""

import sys
import time
from pathlib import Path

import tokenizers

import tokbin
from benchmarks.build.job import Job


def main(job: Job) -> None:
    if not Path(tokbin.__file__).is_relative_to(sys.prefix):
        sys.exit(f"imported {tokbin.__file__}, which is not the peer")
    tokenizer = tokenizers.Tokenizer.from_file(job.tokenizer)
    config = tokbin.WriterConfig(eos_token=job.eos_token, dtype=job.dtype)
    dataset = tokbin.Dataset(job.out)
    started = time.perf_counter()
    dataset.write("source", tokbin.jsonl(Path(job.inputs[0]).parent), tokenizer, config=config)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(Job.from_arguments())
