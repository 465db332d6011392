"""tokbin ls"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from tokbin.cli.commands import report_on
from tokbin.cli.console import Console
from tokbin.cli.text import size, table

if TYPE_CHECKING:
    from tokbin import SourceInfo

EXAMPLES = ("tokbin ls corpus", "tokbin ls s3://bucket/corpus --json")


def command(console: Console, path: Annotated[str, Argument(metavar="CORPUS")] = ".") -> None:
    """List a corpus's sources, with their states and sizes."""
    report_on(console, path, _render, details=False)


def _render(sources: "list[SourceInfo]", _: object) -> list[str]:
    rows = [
        [
            s.name,
            s.state,
            " ".join(split.name for split in s.splits),
            f"{s.n_items:,}",
            f"{s.n_docs:,}",
            size(s.n_bytes),
        ]
        for s in sources
    ]
    return (
        table(["source", "state", "splits", "tokens", "documents", "size"], rows, 3)
        if rows
        else ["no sources"]
    )
