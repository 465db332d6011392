"""The compiled tokenizer of `tokenizers` 1.x."""

import numpy as np
import tokenizers

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job


def main(job: Job) -> None:
    tokenizers.set_max_threads(1)
    time_encoding(
        job,
        load=lambda: tokenizers.Tokenizer.from_file(job.tokenizer).compile(),
        prepare=lambda texts: [text.decode() for text in texts],
        encode=lambda tokenizer, texts: tokenizer.encode_batch(
            texts, add_special_tokens=False, encode_special_tokens=True, padding=None, truncation=None
        ),
        documents=lambda encodings: (np.from_dlpack(encoding.ids_dlpack) for encoding in encodings),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
