"""Documents as text again, with where they came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tokbin.format import names
from tokbin.format.plan import read_checked, read_plan
from tokbin.read.origins import Origin
from tokbin.read.source import Source
from tokbin.storage import locate


@dataclass(frozen=True)
class ShownDocument:
    origin: Origin
    n_tokens: int
    ids: list[int]  # the first `most_tokens`
    text: str | None  # of those


def show_documents(
    source: Source, indexes: Iterable[int], *, most_tokens: int | None = None, decode: bool = True
) -> list[ShownDocument]:
    """Decodes with the tokenizer stored in the source, which needs `tokenizers`."""
    tokenizer = None
    if decode:
        from tokbin.tokenizer.reference import Reference

        plan = read_plan(locate(source.path), source.meta.builds[0])
        data = read_checked(
            locate(source.path) / plan.name / names.TOKENIZER, plan.tokenizer_files[names.TOKENIZER].sha256
        )
        tokenizer = Reference(data, plan.vocabulary.name, parse_special=False)
    shown = []
    for index in indexes:
        document = source.doc(index)
        ids = document[:most_tokens].tolist()
        shown.append(
            ShownDocument(
                source.origin(index), len(document), ids, tokenizer.decode(ids) if tokenizer else None
            )
        )
    return shown
