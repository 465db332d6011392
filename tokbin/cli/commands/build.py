"""tokbin build"""

import shlex
from typing import Annotated, Literal

from typer import Argument, Context, Option

import tokbin
from tokbin.cli.console import Console
from tokbin.cli.text import duration, size

EXAMPLES = (
    "tokbin build corpus/web --from data/web --tokenizer openai-community/gpt2",
    "tokbin build s3://bucket/corpus/web --from 's3://bucket/raw/*.parquet' --tokenizer tok/ --workers 256",
    "tokbin build corpus/web --resume",
)


def command(
    context: Context,
    target: Annotated[
        str, Argument(metavar="TARGET", help="The source to write: a folder or s3:// address.")
    ],
    inputs: Annotated[
        list[str] | None,
        Option("--from", metavar="PATH", help="A file, folder, glob or s3:// address. Repeatable."),
    ] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="NAME", help="A tokenizer.json, its folder, or a Hub id.")
    ] = None,
    field: Annotated[
        str | None, Option(metavar="KEY", help="The field with the text. [default: text]")
    ] = None,
    pattern: Annotated[str | None, Option(metavar="GLOB", help="Take only these files of a folder.")] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="The files' format. [default: by name]")
    ] = None,
    max_skipped: Annotated[
        float | None, Option(metavar="FRACTION", help="The share of bad records allowed. [default: 0.01]")
    ] = None,
    bos: Annotated[bool, Option("--bos", help="Put BOS before each document.")] = False,
    no_eos: Annotated[bool, Option("--no-eos", help="Put no EOS after each document.")] = False,
    eos_token: Annotated[
        str | None, Option(metavar="TEXT", help="The EOS token. [default: detected]")
    ] = None,
    bos_token: Annotated[
        str | None, Option(metavar="TEXT", help="The BOS token. [default: detected]")
    ] = None,
    parse_special: Annotated[
        bool, Option("--parse-special", help="Turn special tokens' text in documents into their ids.")
    ] = False,
    engine: Annotated[
        Literal["auto", "native", "tokenizers"], Option(help="What encodes the text.")
    ] = "auto",
    split: Annotated[str | None, Option(metavar="NAME", help="The split to write. [default: train]")] = None,
    shard_size: Annotated[
        str | None, Option(metavar="SIZE", help="Close a shard here. [default: 512M]")
    ] = None,
    unit_size: Annotated[
        str | None, Option(metavar="SIZE", help="Input given to a worker at a time. [default: 32M to 1G]")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with a stopped build, by its own settings.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the split once the new one is whole.")
    ] = False,
    executor: Annotated[Literal["auto", "ray", "threads"], Option(help="What runs the workers.")] = "auto",
    workers: Annotated[int | None, Option(metavar="N", help="How many workers. [default: one a CPU]")] = None,
    address: Annotated[str | None, Option(metavar="RAY_ADDRESS", help="A running Ray cluster.")] = None,
) -> None:
    """Tokenize files into a source. Running the same command again resumes it."""
    console: Console = context.obj
    console.way_on = (
        f"finished shards are kept: run the same command, or tokbin build {shlex.quote(target)} --resume"
    )
    result = tokbin.build(
        target,
        inputs or (),
        tokenizer,
        field=field,
        pattern=pattern,
        format=format,
        max_skipped=max_skipped,
        bos=bos or None,
        eos=False if no_eos else None,
        eos_token=eos_token,
        bos_token=bos_token,
        parse_special=parse_special or None,
        engine=engine,
        split=split,
        shard_size=shard_size,
        unit_size=unit_size,
        resume=resume,
        overwrite=overwrite,
        executor=executor,
        workers=workers,
        address=address,
        strict=console.strict,
        observer=console.observe,
    )
    stats = result.stats
    counts = f"{stats.n_items:,} tokens, {stats.n_docs:,} documents, {stats.n_shards:,} shard(s)"
    if result.changed:
        ran = ", ".join(filter(None, [f"engine {result.engine}", result.executor]))
        lines = [
            f"built {result.path}: {counts}",
            f"{size(stats.n_text_bytes)} of text in {duration(result.seconds)} ({ran})",
        ]
    else:
        lines = [f"{result.path} is up to date: {counts}"]
    console.finish(result, lines)
