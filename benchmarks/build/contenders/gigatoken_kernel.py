"""gigatoken's batch call on borrowed bytes, which is how its own benchmark calls it."""

import awkward  # noqa: F401 (the first call would import it, and that is no part of loading)
import gigatoken

from benchmarks.build.contenders.in_memory import time_encoding
from benchmarks.build.job import Job, cut


def main(job: Job) -> None:
    time_encoding(
        job,
        load=lambda: gigatoken.Tokenizer(job.tokenizer),
        prepare=gigatoken.BytesSource,
        encode=lambda tokenizer, source: tokenizer.encode_batch(source, parallel=False),
        documents=lambda encoded: cut(encoded.layout.content.data, encoded.layout.offsets.data[1:]),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
