"""A tokenizer's traps, and how it does on the user's text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tokbin.errors import Code, DataError, Issue, bad_argument, needs_extra
from tokbin.format.meta import read_meta
from tokbin.format.plan import read_plan
from tokbin.format.settings import Settings
from tokbin.progress import Journal, Observer
from tokbin.storage import PathLike, as_list, locate

with needs_extra("build", "checking a tokenizer"):
    from tokbin.inputs.batch import FilePart
    from tokbin.inputs.discovery import discover
    from tokbin.inputs.reader import read_part
    from tokbin.manage.same_ids import Comparison, compare
    from tokbin.tokenizer.api.tokenizer import Tokenizer
    from tokbin.tokenizer.api.traps import traps
    from tokbin.tokenizer.files import fetch
    from tokbin.write.request import stored_tokenizer

FILES_SAMPLED = 16
BYTES_SAMPLED = 2 << 20
LONGEST_EXCERPT = 16 << 10


@dataclass(frozen=True)
class TokenizerReport:
    name: str
    engine: str
    vocab_size: int
    eos_id: int | None
    bos_id: int | None
    pad_id: int | None
    sampled_bytes: int
    bytes_per_token: float | None
    against: Comparison | None
    issues: tuple[Issue, ...]  # the traps are its warnings


def check_tokenizer(
    tokenizer: object = None,
    inputs: PathLike | Sequence[PathLike] = (),
    *,
    against: PathLike | None = None,
    observer: Observer | None = None,
    **settings: Any,
) -> TokenizerReport:
    """`settings` say how to read the inputs, as for `build`.

    With `against`, raises IntegrityError unless the tokenizer gives that source's ids here. The tokenizer
    then defaults to the one stored in it.
    """
    if tokenizer is None:
        if against is None:
            raise bad_argument("the tokenizer", None, "given, unless --against names a source that holds one")
        source = locate(against)
        tokenizer = stored_tokenizer(source, read_plan(source, read_meta(source).builds[0]))
    journal, files = Journal(observer), fetch(tokenizer)
    loaded = Tokenizer.load(files)
    paths = as_list(inputs)
    texts = list(_sample(paths, Settings.given(settings), journal)) if paths else []
    if paths and not texts:
        why, fix = "the start of its files has no usable record", "check --from, --field and --encoding"
        raise DataError(Code.NO_DOCUMENTS, "the input holds no documents", why, fix)
    journal.note(*traps(loaded, texts))
    n_bytes, n_tokens = sum(len(text.encode()) for text in texts), len(loaded.encode_flat(texts)[0])
    comparison = None if against is None else compare(files, locate(against), journal)
    return TokenizerReport(
        files.name,
        loaded.engine,
        loaded.vocab_size,
        loaded.eos_id,
        loaded.bos_id,
        loaded.pad_id,
        n_bytes,
        n_bytes / n_tokens if n_tokens else None,
        comparison,
        tuple(journal.issues),
    )


def _sample(paths: Sequence[PathLike], settings: Settings, journal: Journal) -> Iterator[str]:
    """From the starts of files that are spread over the input."""
    found = discover(paths, settings, None)
    journal.note(*found.issues)
    files = found.files[:: -(-len(found.files) // FILES_SAMPLED)]
    for file in files:
        part = FilePart(locate(found.roots[file.root]) / file.name, file.size, file.version, 0, file.size)
        wanted = BYTES_SAMPLED // len(files)
        with closing(read_part(part, settings)) as batches:
            for batch in batches:
                for index in range(len(batch.texts)):
                    if wanted > 0:
                        excerpt = batch.texts.at(index)[:LONGEST_EXCERPT]
                        wanted -= len(excerpt)
                        yield excerpt.decode(errors="ignore")
                if wanted <= 0 or (batch.dropped and not len(batch.texts)):
                    break
