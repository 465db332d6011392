"""tokbin's kernel, on the buffers of an Arrow string array."""

import ctypes
import json
from pathlib import Path

import numpy as np

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job, cut
from tokbin.native import Encoder, Tables
from tokbin.tokenizer.recognition.pipeline import recognise


def as_buffers(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)], dtype=np.int64)


def load(job: Job) -> Encoder:
    pipeline = recognise(json.loads(Path(job.tokenizer).read_bytes()), parse_special=False)
    encoder = Tables(pipeline).encoder(np.dtype(job.dtype), None, None)
    del pipeline
    ctypes.CDLL(None).malloc_trim(0)  # or the memory that loading has freed would hide part of the peak
    return encoder


def main(job: Job) -> None:
    time_encoding(
        job,
        load=lambda: load(job),
        prepare=as_buffers,
        encode=lambda encoder, buffers: encoder.encode(*buffers),
        documents=lambda encoded: cut(*encoded),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
