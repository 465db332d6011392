"""snaptokens' flat batch call, which gives the ids and their offsets as two buffers."""

import ctypes

import numpy as np
import snaptokens

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job, cut


def as_strings(texts: list[bytes]) -> list[str]:
    """It takes only str. A str keeps its UTF-8 once asked for it, so the conversion is not timed."""
    strings = [text.decode() for text in texts]
    for string in strings:
        ctypes.pythonapi.PyUnicode_AsUTF8AndSize(ctypes.py_object(string), ctypes.byref(ctypes.c_ssize_t()))
    return strings


def main(job: Job) -> None:
    time_encoding(
        job,
        load=lambda: snaptokens.Tokenizer.from_file(job.tokenizer),
        prepare=as_strings,
        encode=lambda tokenizer, strings: tokenizer.encode_batch_flat(strings),
        documents=lambda flat: cut(np.frombuffer(flat[0], np.uint32), np.frombuffer(flat[1], np.int64)[1:]),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
