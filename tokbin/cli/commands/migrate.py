"""tokbin migrate"""

from typing import Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console

EXAMPLES = ("tokbin migrate corpus/web", "tokbin migrate corpus --in-place")


def command(
    console: Console,
    path: Annotated[str, Argument(metavar="SOURCE_OR_CORPUS")],
    out: Annotated[str | None, Option(metavar="PATH", help="Where the copy goes. [default: NAME-v2]")] = None,
    in_place: Annotated[
        bool, Option("--in-place", help="Replace the old files, once the new are whole.")
    ] = False,
) -> None:
    """Convert what tokbin 0.1.0 wrote to this release's format."""
    result = tokbin.migrate_source(path, out, in_place=in_place, observer=console.observe)
    console.finish(
        result, [f"migrated to {result.path}" if result.migrated else f"{path} needs no migration"]
    )
