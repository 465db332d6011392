"""tokie's fastest batch call, which gives all ids in one array."""

import numpy as np
import tokie

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job, cut


def main(job: Job) -> None:
    time_encoding(
        job,
        load=lambda: tokie.Tokenizer.from_json(job.tokenizer),
        prepare=lambda texts: [text.decode() for text in texts],
        encode=lambda tokenizer, texts: tokenizer.encode_batch_flat(texts, add_special_tokens=False),
        documents=lambda encoded: cut(encoded[0], np.cumsum(encoded[1])),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
