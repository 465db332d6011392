"""tokbin verify"""

from typing import Annotated

from typer import Argument

import tokbin
from tokbin.cli.console import Console
from tokbin.cli.text import size

EXAMPLES = (
    "tokbin verify corpus",
    "tokbin verify s3://bucket/corpus/web",
    "tokbin verify corpus/web.tbpack.tar",
)


def command(console: Console, path: Annotated[str, Argument(metavar="SOURCE_CORPUS_OR_PACK")] = ".") -> None:
    """Check every file against its SHA-256. Exits with 3 if any is damaged."""
    report = tokbin.verify_source(path, observer=console.observe)
    whole = [f"{report.path} is whole: {report.n_files:,} files, {size(report.n_bytes_checked)}"]
    console.finish(report, [f"{problem.file}: {problem.why}" for problem in report.problems] or whole)
    report.raise_if_damaged()
    console.check_strict()
