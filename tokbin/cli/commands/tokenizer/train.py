"""tokbin tokenizer train"""

from typing import Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console
from tokbin.cli.options import From, Reading, Running
from tokbin.cli.text import duration, size

EXAMPLES = (
    "tokbin tokenizer train tok --from data/web --vocab-size 32768",
    "tokbin tokenizer train tok --from s3://bucket/raw/ --vocab-size 65536 --sample 10G",
    "tokbin tokenizer train pruned --checkpoint tok.checkpoint --vocab-size 32768 --prune 0.3",
)


def command(
    console: Console,
    *,
    out: Annotated[str, Argument(metavar="OUT", help="The tokenizer to write: a folder or s3:// address.")],
    vocab_size: Annotated[int, Option(metavar="N", help="How many ids: bytes, tokens and special tokens.")],
    inputs: From = None,
    sample: Annotated[
        str | None, Option(metavar="SIZE", help="Count this much of the input, as 10G or 0.1.")
    ] = None,
    split_pattern: Annotated[
        str | None,
        Option(metavar="NAME", help="A name that the kernel runs, such as gpt2 or o200k. [default: cl100k]"),
    ] = None,
    special: Annotated[
        list[str] | None, Option(metavar="TEXT", help="A special token. Repeatable. [default: <|endoftext|>]")
    ] = None,
    prune: Annotated[
        float | None, Option(metavar="FRACTION", help="Train Pruned BPE; 0.2 to 0.4 is usual.")
    ] = None,
    min_exposure: Annotated[
        int | None, Option(metavar="COUNT", help="Train Pruned BPE, with this threshold.")
    ] = None,
    max_growth: Annotated[
        float, Option(metavar="FACTOR", help="Pruning may learn this many times N tokens.")
    ] = 1.2,
    checkpoint: Annotated[
        str | None, Option(metavar="PATH", help="The folder of counts. [default: OUT.checkpoint]")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the tokenizer, and counts of other inputs.")
    ] = False,
    reading: Reading,
    running: Running,
) -> None:
    """Train a BPE or Pruned BPE vocabulary. Running the same command again resumes it."""
    console.way_on = "finished counts are kept: run the same command again"
    result = tokbin.train_tokenizer(
        out,
        inputs or (),
        vocab_size,
        split_pattern=split_pattern,
        special_tokens=special or ["<|endoftext|>"],
        prune=prune,
        min_exposure=min_exposure,
        max_growth=max_growth,
        sample=sample,
        checkpoint=checkpoint,
        overwrite=overwrite,
        **reading.keywords(),
        **vars(running),
        strict=console.strict,
        observer=console.observe,
    )
    if not result.is_finished:
        console.finish(
            result, ["this task's share is counted; the task that finds all shares counted merges"]
        )
        return
    tokens = f"{result.vocab_size:,} tokens"
    if result.min_exposure is not None:
        tokens += f", and {result.n_internal:,} internal ones with an exposure below {result.min_exposure:,}"
    lines = [
        f"trained {result.path}: {tokens}",
        f"{size(result.n_text_bytes)}, {result.n_pieces:,} distinct pieces, {duration(result.seconds)}",
        f"the counts stay in {result.checkpoint}, for another size or threshold",
    ]
    console.finish(result, lines)
