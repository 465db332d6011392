"""tokbin clean"""

from typing import Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console
from tokbin.cli.text import size

EXAMPLES = ("tokbin clean corpus/web", "tokbin clean s3://bucket/corpus")


def command(
    console: Console,
    path: Annotated[str, Argument(metavar="SOURCE_OR_CORPUS")],
    force: Annotated[bool, Option("--force", help="Even if a build seems to be running.")] = False,
) -> None:
    """Remove unfinished and replaced builds, and abandoned uploads."""
    result = tokbin.clean_source(path, force=force)
    summary = f"freed {size(result.n_bytes)}, and dropped {result.n_abandoned_writes:,} abandoned write(s)"
    console.finish(result, [*(f"removed {folder}" for folder in result.removed), summary])
