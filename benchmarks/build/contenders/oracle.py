"""`tokenizers` 0.23, set as tokbin's promise has it: its ids are the right ones."""

import numpy as np
import tokenizers

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job


def load(job: Job) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_file(job.tokenizer)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


def main(job: Job) -> None:
    eos = [] if job.eos_id is None else [job.eos_id]
    time_encoding(
        job,
        load=lambda: load(job),
        prepare=lambda texts: [text.decode() for text in texts],
        encode=lambda tokenizer, texts: tokenizer.encode_batch_fast(texts, add_special_tokens=False),
        documents=lambda encodings: (np.array(encoding.ids + eos) for encoding in encodings),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
