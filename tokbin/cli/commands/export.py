"""tokbin export"""

from typing import Annotated, Literal

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console

EXAMPLES = (
    "tokbin export corpus/web megatron/web --format megatron",
    "tokbin export s3://bucket/corpus/web data/web --format llmc --shuffle 0",
)


def command(
    console: Console,
    source: Annotated[str, Argument(metavar="SOURCE", help="The source: a folder or s3:// address.")],
    out: Annotated[str, Argument(metavar="OUT", help="The folder or s3:// address to write into.")],
    format: Annotated[
        Literal["megatron", "llmc", "nanogpt", "datatrove", "olmo"], Option(help="The trainer's layout.")
    ],
    split: Annotated[str | None, Option(metavar="NAME", help="Only this split. [default: all]")] = None,
    shuffle: Annotated[
        int | None, Option(metavar="SEED", help="Shuffle the documents, for a trainer that reads in order.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier export once the new one is whole.")
    ] = False,
) -> None:
    """Lay a source out for another trainer, without tokenizing again."""
    result = tokbin.export_source(
        source,
        out,
        format,
        split=split,
        shuffle=shuffle,
        overwrite=overwrite,
        strict=console.strict,
        observer=console.observe,
    )
    counts = f"{result.n_items:,} {result.dtype} tokens, {result.n_docs:,} documents"
    console.finish(result, [f"exported {', '.join(result.splits)} to {result.path} for {format}: {counts}"])
