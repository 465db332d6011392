"""An old source's meta.json, which alone tells its files from those that a user put beside them."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

from tokbin.errors import Code, FormatError, IntegrityError, MissingFileError
from tokbin.format import names, records
from tokbin.format.meta import find_meta
from tokbin.storage import Location

REPLACED = "replaced-meta.json"

_SHARD_PATTERN = re.compile(r"\w+-\d+\.bin")
_INDEXES = ("offsets.npy", "ids.jsonl", "ids.idx.npy", "skipped.jsonl")


@dataclass(frozen=True)
class OldShard:
    name: str
    n_bytes: int
    sha256: str


@dataclass(frozen=True)
class OldSplit:
    n_items: int
    n_docs: int
    shards: list[OldShard]


@dataclass(frozen=True)
class OldMeta:
    tokbin_version: str
    modality: str
    dtype: str
    vocab_size: int
    tokenizer_id: str | None
    eos_id: int | None
    bos_id: int | None
    splits: dict[str, OldSplit]

    def __post_init__(self) -> None:
        records.require(self.dtype in ("uint8", "uint16", "uint32"), f"ids cannot be {self.dtype}")
        records.require(all(map(names.SPLIT_PATTERN.fullmatch, self.splits)), "a split's name is not a word")
        shards = [shard for split in self.splits.values() for shard in split.shards]
        records.require(
            all(_SHARD_PATTERN.fullmatch(shard.name) for shard in shards), "a shard's name is not plain"
        )

    @property
    def files(self) -> list[str]:
        shards = [shard.name for split in self.splits.values() for shard in split.shards]
        indexes = [f"{split}-{index}" for split in self.splits for index in _INDEXES]
        return [*shards, *indexes, names.TOKENIZER, names.TOKENIZER_CONFIG]


def read_old_meta(source: Location) -> tuple[OldMeta, bytes, str]:
    data, token = (source / names.META).read_versioned()
    meta = records.parse(OldMeta, data, source / names.META)
    if meta.modality != "text":
        raise FormatError(
            Code.CANNOT_MIGRATE, f"cannot migrate {source}", f"it holds {meta.modality}", "keep 0.1.0 for it"
        )
    return meta, data, token


def is_outdated(source: Location) -> bool:
    try:
        find_meta(source)
    except (FormatError, IntegrityError) as error:
        return error.code == Code.OLD_SCHEMA
    return False


def note_replacement(source: Location) -> None:
    """Before an old meta.json is swapped out, keeps a copy by which its files can be deleted later."""
    if is_outdated(source):
        (source / REPLACED).write((source / names.META).read())


def delete_replaced(source: Location) -> int:
    """Deletes the old files that were replaced, and counts their bytes. The copy goes last."""
    with suppress(MissingFileError, IntegrityError):
        n_bytes = delete_files(source, records.parse(OldMeta, (source / REPLACED).read(), REPLACED))
        source.delete([REPLACED])
        return n_bytes
    return 0


def delete_files(source: Location, meta: OldMeta) -> int:
    files = set(meta.files)
    entries = [entry for entry in source.walk(depth=2) if entry.name in files]
    source.delete(entry.name for entry in entries)
    return sum(entry.size for entry in entries)
