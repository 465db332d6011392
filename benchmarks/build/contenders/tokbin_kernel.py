"""tokbin's kernel, on the buffers of an Arrow string array."""

import json
from pathlib import Path

import numpy as np

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job, cut
from tokbin.tokenizer.native_engine import NativeEngine
from tokbin.tokenizer.pipeline import recognise


def as_buffers(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    return np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)], dtype=np.int64)


def main(job: Job) -> None:
    pipeline = recognise(json.loads(Path(job.tokenizer).read_bytes()), parse_special=False)
    encoder = NativeEngine(pipeline).encoder(np.dtype(job.dtype), None, None)
    time_encoding(
        job,
        prepare=as_buffers,
        encode=lambda buffers: encoder.encode(*buffers),
        documents=lambda encoded: cut(*encoded),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
