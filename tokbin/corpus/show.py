"""Documents as text again, with where they came from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tokbin.format import file_types, names
from tokbin.format.inventory import read_tokenizer_file
from tokbin.format.manifest import Skip, read_manifest
from tokbin.format.meta import read_meta
from tokbin.format.plan import read_checked, read_plan
from tokbin.read.shards import Origin
from tokbin.read.source import Source
from tokbin.storage import PathLike, locate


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


@dataclass(frozen=True)
class SkippedRecord:
    file: str | None  # None for a write from Python
    line: int  # or row, item or document; from 1
    reason: str
    detail: str
    place: str  # file and line, in words


def skipped_records(
    path: PathLike, split: str = "train", *, with_empty: bool = False
) -> Iterator[SkippedRecord]:
    """In input order."""
    source = locate(path)
    for build in read_meta(source).builds_of(split):
        plan = read_plan(source, build)
        for number, shard in enumerate(build.shards if build.skipped else ()):
            manifest, log = read_manifest(source, build, number), names.log_file(shard)
            if not (manifest.skipped if with_empty else manifest.n_faults):
                continue
            for line in read_checked(source / build.name / log, manifest.files[log].sha256).splitlines():
                skip = Skip(**json.loads(line))
                place, file = skip.place + build.places_before[number], None
                if plan.files:
                    file = plan.path_of(plan.files_of(plan.units[names.unit_of(shard)])[skip.file])
                words = file_types.name_place(file, place, plan.settings) if file else f"document {place:,}"
                if with_empty or skip.is_fault():
                    yield SkippedRecord(file, place + 1, skip.reason, skip.detail, words)
