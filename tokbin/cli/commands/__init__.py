"""One module a command, named after it, with `EXAMPLES` and a `command` that takes the console first.

`tokbin --help` imports them all, so they reach the library through `tokbin`, which imports it on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from tokbin.cli.console import Console
from tokbin.errors import Code, IntegrityError

if TYPE_CHECKING:
    from tokbin.corpus.inspect import CorpusInfo, SourceInfo


def report_on(
    console: Console,
    path: str,
    render: Callable[[list[SourceInfo], CorpusInfo | None], Iterable[str]],
    *,
    details: bool,
) -> None:
    """What `ls`, `status` and `info` share: inspects the path, prints it, and fails on a corrupt source."""
    from tokbin.corpus.inspect import CorpusInfo, inspect

    info = inspect(path, details=details)
    corpus = info if isinstance(info, CorpusInfo) else None
    sources = info.sources if isinstance(info, CorpusInfo) else [info]
    issues = [issue for holder in (*sources, corpus) if holder for issue in holder.issues]
    lines = [*render(sources, corpus), *(f"{p.file}: {p.why}" for source in sources for p in source.problems)]
    console.finish(
        info, lines + [f"note: {issue.message}" for issue in issues if details and issue.level == "info"]
    )
    for issue in issues:
        if issue.level == "warning":
            console.observe(issue)
    for source in sources:
        if source.state == "corrupt":
            raise IntegrityError(
                Code.DAMAGED_FILE,
                source.problems[0].file,
                source.problems[0].why,
                f"tokbin verify {source.path}",
            )
    console.check_strict()
