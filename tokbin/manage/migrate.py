"""Turning a source of tokbin 0.1.0 into schema 2, with the same ids. It needs the base install only."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

from tokbin.errors import Code, SourceExistsError, bad_argument, damaged
from tokbin.format import names, records
from tokbin.format.manifest import Cursor
from tokbin.format.meta import Meta, PublishedBuild, Vocabulary, find_meta, read_meta
from tokbin.format.plan import EngineVersion, Plan, StoredFile, Unit
from tokbin.format.settings import Settings
from tokbin.manage.inventory import published_files, sources_at
from tokbin.manage.schema_1.meta import OldMeta, delete_replaced, is_outdated, note_replacement, read_old_meta
from tokbin.manage.schema_1.splits import read_old_file, read_split
from tokbin.progress import Journal, Observer
from tokbin.storage import Location, PathLike, locate
from tokbin.tokenizer.files import TokenizerFiles
from tokbin.tokenizer.fingerprint import fingerprint, vocabulary_in
from tokbin.write import publisher
from tokbin.write.heartbeat import heartbeat
from tokbin.write.shard_writer import Committed, ShardWriter


@dataclass(frozen=True)
class MigrateResult:
    path: Path | str
    from_version: int
    to_version: int
    migrated: bool


def migrate_source(
    path: PathLike,
    out: PathLike | None = None,
    *,
    in_place: bool = False,
    overwrite: bool = False,
    observer: Observer | None = None,
) -> MigrateResult:
    """Writes a copy, by default NAME-v2 beside it. A corpus is copied with its mix.json."""
    old, journal = locate(path), Journal(observer)
    if in_place and out is not None:
        raise bad_argument("--out", out, "left out with --in-place")
    new = old if in_place else locate(out) if out else old.parent / f"{old.name}-v{names.SCHEMA_VERSION}"
    sources = sources_at(old)
    outdated = list(filter(is_outdated, sources))
    current = {source: read_meta(source) for source in sources if source not in outdated}
    if not outdated:
        return MigrateResult(old.public, names.SCHEMA_VERSION, names.SCHEMA_VERSION, migrated=False)
    if sources == [old]:
        _migrate(old, new, in_place, overwrite, journal)
    else:
        for source in outdated:
            _migrate(source, new / source.name, in_place, overwrite, journal)
        if not in_place:
            for source, meta in current.items():
                _copy(source, meta, new / source.name)
        if (old / names.MIX).stat() and not (new / names.MIX).stat():
            (new / names.MIX).write((old / names.MIX).read())
    return MigrateResult(new.public, 1, names.SCHEMA_VERSION, migrated=True)


def _copy(source: Location, meta: Meta, copy: Location) -> None:
    """A source that needs no migration, so that the corpus's copy is whole."""
    if find_meta(copy)[0] not in (None, meta):
        raise _occupied(copy)
    for name, file in published_files(source, meta).items():
        if type(source) is type(copy):
            (copy / name).copy_from(source / name, file.size)
        else:
            (copy / name).write((source / name).read())
    (copy / names.META).write((source / names.META).read())


def _migrate(old: Location, new: Location, in_place: bool, overwrite: bool, journal: Journal) -> None:
    meta, data, old_token = read_old_meta(old)
    vocabulary, stored = _tokenizer_of(old, meta)
    plans = [_plan(meta, split, vocabulary, stored, records.sha256(data)) for split in meta.splits]
    token: str | None
    if in_place:
        token = old_token
    elif overwrite and is_outdated(new):
        _, token = (new / names.META).read_versioned()
    else:
        there, token = find_meta(new)
        if there and [build.name for build in there.builds] == [plan.name for plan in plans]:
            return
        if there and not overwrite:
            raise _occupied(new)
    builds = [_copy_split(old, meta, new, plan, stored, journal) for plan in plans]
    note_replacement(new)
    if not (new / names.META).swap(Meta(vocabulary, builds).to_bytes(), token):
        raise SourceExistsError(
            Code.PUBLISH_CONFLICT, f"{new} changed meanwhile", "something wrote to it", "try again"
        )
    if in_place:
        delete_replaced(old)
        old.prune()


def _tokenizer_of(old: Location, meta: OldMeta) -> tuple[Vocabulary, dict[str, bytes]]:
    """What the ids mean, and the files that a build stores for that."""
    stored = {names.TOKENIZER: read_old_file(old / names.TOKENIZER)}
    spec = TokenizerFiles(str(old / names.TOKENIZER), stored[names.TOKENIZER]).spec
    ids = vocabulary_in(spec)
    specials = {"eos_token": meta.eos_id, "bos_token": meta.bos_id}
    config = {
        role: token for role, wanted in specials.items() for token, number in ids.items() if number == wanted
    }
    stored[names.TOKENIZER_CONFIG] = json.dumps(
        {"tokenizer_class": "PreTrainedTokenizerFast", **config}, indent=1
    ).encode()
    size = max(meta.vocab_size, max(ids.values()) + 1)
    dtype = "uint16" if size <= 1 << 16 else "uint32"
    vocabulary = Vocabulary(
        meta.tokenizer_id or "tokenizer", fingerprint(spec, ids), size, dtype, meta.eos_id, meta.bos_id
    )
    return vocabulary, stored


def _plan(meta: OldMeta, split: str, vocabulary: Vocabulary, stored: dict[str, bytes], nonce: str) -> Plan:
    bos, eos = meta.bos_id is not None, meta.eos_id is not None
    return Plan(
        settings=Settings(split=split, bos=bos, eos=eos, parse_special=True),  # as 0.1.0 always did
        vocabulary=vocabulary,
        tokenizer_files={name: StoredFile.of(content) for name, content in stored.items()},
        engine=EngineVersion("tokbin", meta.tokbin_version),
        base={split: []},
        inputs=[],
        roots=[],
        files=[],
        units=[Unit(0, 0, 0, 0)],
        nonce=nonce,
    )


def _copy_split(
    old: Location, meta: OldMeta, new: Location, plan: Plan, stored: dict[str, bytes], journal: Journal
) -> PublishedBuild:
    split, n_records, n_tokens = plan.settings.split, 0, 0
    shards: list[Committed] = []
    with (
        heartbeat(new / plan.name),
        ShardWriter(new / plan.name, plan.settings, 0, 0, Cursor(0, 0)) as writer,
    ):
        publisher.stage(new, plan, stored)
        for documents, skips in read_split(old, meta, split):
            if documents.ids.max(initial=0) >= plan.vocabulary.size:
                raise damaged(old, f"its {split} split has an id that its tokenizer lacks")
            shards += writer.add(replace(documents, ids=documents.ids.astype(plan.vocabulary.dtype)), skips)
            n_records, n_tokens = n_records + len(documents) + len(skips), n_tokens + len(documents.ids)
            journal.advance(
                *(count * plan.vocabulary.width for count in (n_tokens, meta.splits[split].n_items))
            )
        shards.append(writer.finish(Cursor(0, n_records)))
    return publisher.describe(plan, {0: shards})


def _occupied(target: Location) -> SourceExistsError:
    return SourceExistsError(
        Code.TARGET_EXISTS, f"{target} exists", "it is another source", "choose another --out"
    )
