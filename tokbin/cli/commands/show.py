"""tokbin show"""

import random
from typing import Annotated

from typer import Argument, Option

import tokbin
from tokbin.cli.console import Console

EXAMPLES = (
    "tokbin show corpus/web",
    "tokbin show corpus/web 0 17 --tokens 0",
    "tokbin show corpus/web --random 5",
    "tokbin show corpus/web --skipped",
)


def command(
    console: Console,
    path: Annotated[str, Argument(metavar="SOURCE")],
    indexes: Annotated[
        list[int] | None, Argument(metavar="[DOCUMENT]...", help="[default: the first three]")
    ] = None,
    split: Annotated[str, Option(metavar="NAME")] = "train",
    at_random: Annotated[
        int, Option("--random", metavar="N", min=0, help="Also show N drawn at random.")
    ] = 0,
    tokens: Annotated[
        int, Option(metavar="N", min=0, help="Show this many tokens of each; 0 for all.")
    ] = 200,
    ids: Annotated[bool, Option("--ids", help="Print ids and not text, which needs no tokenizer.")] = False,
    skipped: Annotated[
        bool, Option("--skipped", help="List the records that were unusable instead.")
    ] = False,
) -> None:
    """Decode documents, and say where each came from."""
    source = tokbin.read_source(path, split)
    if skipped:
        records = list(tokbin.skipped_records(path, split))
        listed = [f"{record.place}: {record.reason}: {record.detail}" for record in records]
        console.finish({"skipped": records}, listed or ["no record was skipped"])
        return
    chosen = [*(indexes or ()), *random.sample(range(source.n_docs), min(at_random, source.n_docs))]
    shown = tokbin.show_documents(
        source, chosen or range(min(3, source.n_docs)), most_tokens=tokens or None, decode=not ids
    )
    lines = []
    for document in shown:
        origin = document.origin
        place = f", from {origin.file}, line {origin.line}" if origin.file else ""
        name = f", id {origin.id}" if origin.id else ""
        lines.append(f"--- document {origin.document}{name}: {document.n_tokens:,} tokens{place}")
        lines += (" ".join(map(str, document.ids)) if document.text is None else document.text).split("\n")
        lines += ["[...]"] * (len(document.ids) < document.n_tokens)
    console.finish({"documents": shown}, lines)
