"""datatrove's JsonlReader and DocumentTokenizer, without shuffling, as one task a core."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

from datatrove.data import DocumentsPipeline
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

from benchmarks.build.job import Job


class TimedTokenizer(DocumentTokenizer):
    """Times itself inside its task, to leave start-up aside. The reader is lazy, so reading counts."""

    def run(self, data: DocumentsPipeline, rank: int = 0, world_size: int = 1) -> None:
        encode_batch, in_tokenizer = self.tokenizer.encode_batch, []
        _ = self.token_size  # also start-up

        def timed(texts: list[str]) -> list[SimpleNamespace]:
            began = time.perf_counter()
            encodings = [SimpleNamespace(ids=encoding.ids) for encoding in encode_batch(texts)]
            in_tokenizer.append(time.perf_counter() - began)
            return encodings

        self.tokenizer = SimpleNamespace(encode_batch=timed)
        started = time.perf_counter()
        super().run(data, rank, world_size)
        seconds = [time.perf_counter() - started, sum(in_tokenizer)]
        Path(self.output_folder.path, f"{rank}.seconds").write_text(json.dumps(seconds))


def main(job: Job) -> None:
    pipeline = [
        JsonlReader(str(Path(job.inputs[0]).parent), text_key="text"),
        TimedTokenizer(job.out, job.tokenizer, eos_token=job.eos_token, shuffle_documents=False),
    ]
    # Forking spares each task the imports.
    executor = LocalPipelineExecutor(
        pipeline,
        tasks=len(job.inputs),
        workers=job.n_cores,
        logging_dir=f"{job.out}/logs",
        start_method="fork",
    )
    executor.run()
    print(*max(json.loads(path.read_text()) for path in Path(job.out).glob("*.seconds")))


if __name__ == "__main__":
    main(Job.from_arguments())
