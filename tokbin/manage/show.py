"""Documents as text again, with where they came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tokbin.format import names
from tokbin.format.plan import read_plan
from tokbin.manage.inventory import read_tokenizer_file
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

        location = locate(source.path)
        plan = read_plan(location, source.meta.builds[0])
        data = read_tokenizer_file(location, plan, names.TOKENIZER)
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
