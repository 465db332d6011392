"""tokbin pack"""

import sys
from typing import Annotated, Literal

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console
from tokbin.cli.text import size

EXAMPLES = (
    "tokbin pack corpus/web --tar",
    "tokbin pack corpus --out s3://bucket/packs",
    "tokbin pack corpus --tar --out - | ssh gpu tokbin unpack - --into corpus",
)


def command(
    console: Console,
    path: Annotated[str, Argument(metavar="PATH", help="A source, or a corpus with its mix.json.")],
    out: Annotated[
        str | None, Option(metavar="DIR", help="The folder for the pack; - is stdout. [default: beside PATH]")
    ] = None,
    tar: Annotated[bool, Option("--tar", help="Write NAME.tbpack.tar, not the folder NAME.tbpack.")] = False,
    method: Annotated[Literal["zstd", "lzma"], Option(help="The compression.")] = "zstd",
    level: Annotated[int, Option(metavar="N", help="1 to 22 for zstd, 0 to 9 for lzma.")] = 3,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier pack.")] = False,
) -> None:
    """Compress a source or a corpus, to move it."""
    try:
        result = tokbin.pack_source(
            path,
            out,
            method=method,
            level=level,
            tar=tar,
            overwrite=overwrite,
            strict=console.strict,
            observer=console.observe,
        )
    finally:
        if out == "-":
            sys.stdout = sys.stderr  # stdout is the pack's, so the result goes with the notes
    sizes = f"{size(result.n_bytes)} in {size(result.stored_bytes)} ({result.method} {result.level})"
    where = "stdout" if out == "-" else result.path
    console.finish(result, [f"packed {', '.join(result.sources)} to {where}: {sizes}"])
