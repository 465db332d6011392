"""tokbin rm"""

from typing import Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console, UsageError
from tokbin.cli.text import size
from tokbin.errors import Code

EXAMPLES = ("tokbin rm corpus/web --yes",)


def command(
    console: Console,
    path: Annotated[str, Argument(metavar="SOURCE")],
    yes: Annotated[bool, Option("--yes", help="Confirm the deletion.")] = False,
    force: Annotated[bool, Option("--force", help="Even if a build seems to be running.")] = False,
) -> None:
    """Delete a source, with all its builds."""
    if not yes:
        raise UsageError(
            Code.USAGE, f"{path} was not deleted", "it would be gone for good", "confirm with --yes"
        )
    result = tokbin.remove_source(path, force=force, observer=console.observe)
    console.finish(result, [f"removed {result.path}, {size(result.n_bytes)}"])
