"""tokbin clean"""

from typing import Annotated

from typer import Argument, Context, Option

import tokbin
from tokbin.cli.text import size

EXAMPLES = ("tokbin clean corpus/web", "tokbin clean s3://bucket/corpus")


def command(
    context: Context,
    path: Annotated[str, Argument(metavar="SOURCE_OR_CORPUS")],
    force: Annotated[bool, Option("--force", help="Even if a build seems to be running.")] = False,
) -> None:
    """Remove unfinished and replaced builds, and abandoned uploads."""
    result = tokbin.clean_source(path, force=force)
    summary = f"freed {size(result.n_bytes)}, and dropped {result.n_abandoned_writes:,} abandoned write(s)"
    context.obj.finish(result, [*(f"removed {folder}" for folder in result.removed), summary])
