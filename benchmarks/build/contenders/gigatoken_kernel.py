"""gigatoken's batch call on borrowed bytes, which is how its own benchmark calls it."""

import gigatoken

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job, cut


def main(job: Job) -> None:
    tokenizer = gigatoken.Tokenizer(job.tokenizer)
    time_encoding(
        job,
        prepare=gigatoken.BytesSource,
        encode=lambda source: tokenizer.encode_batch(source, parallel=False),
        documents=lambda encoded: cut(encoded.layout.content.data, encoded.layout.offsets.data[1:]),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
