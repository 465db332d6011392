"""tokbin unpack"""

from typing import Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console
from tokbin.cli.text import size

EXAMPLES = (
    "tokbin unpack web.tbpack.tar --into corpus",
    "tokbin unpack s3://bucket/corpus/web --into corpus",
    "ssh builder tokbin pack corpus --tar --out - | tokbin unpack - --into corpus",
)


def command(
    console: Console,
    path: Annotated[str, Argument(metavar="PACK", help="A pack, - for stdin, or a plain source or corpus.")],
    into: Annotated[
        str | None, Option(metavar="DIR", help="The corpus that gets the sources. [default: beside PACK]")
    ] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The folder's name. [default: as packed]")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a source or a mix.json that differs.")
    ] = False,
) -> None:
    """Verify a pack, then publish it. Running the same command again resumes."""
    console.way_on = "verified files are kept: run the same command again"
    result = tokbin.unpack_pack(
        path, into, name=name, overwrite=overwrite, strict=console.strict, observer=console.observe
    )
    counts = f"{result.n_files:,} files, {size(result.n_bytes)}"
    if result.changed:
        kept = f"; {result.n_kept:,} were there already" if result.n_kept else ""
        line = f"unpacked and verified {result.path}: {counts}{kept}"
    else:
        line = f"{result.path} is up to date: {counts}"
    console.finish(result, [line])
