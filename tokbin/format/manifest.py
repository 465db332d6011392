"""A shard's manifest: what it holds, and where in its unit the next shard begins."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tokbin.format import names, records
from tokbin.format.meta import PublishedBuild
from tokbin.format.plan import StoredFile, read_checked
from tokbin.storage import Location

EMPTY = "empty"  # the one reason for leaving a record out that is no fault

# What is counted of the documents that are written.
LONE_SURROGATE = "lone-surrogate"  # characters that became U+FFFD
NO_SEPARATOR = "no-separator"  # text files that --separator did not cut
RESPELLED_FIELD = "respelled-field"  # documents whose key differs from --field in case or outer spaces
EOS_IN_TEXT = "eos-in-text"  # EOS ids that plain text became
SPECIAL_IN_TEXT = "special-in-text"  # other special ids that plain text became
UNKNOWN_TOKEN = "unknown-token"
DOUBLED_BOS = "doubled-bos"  # documents whose text, with --parse-special, begins with the BOS put before it
DOUBLED_EOS = "doubled-eos"

_FILE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class Cursor(NamedTuple):
    """Both numbers count from 0 at the start of the unit."""

    file: int
    place: int  # a line of JSONL, a row of a table


class Skip(NamedTuple):
    """A record that was not written."""

    file: int
    place: int
    reason: str
    detail: str

    def is_fault(self) -> bool:
        return self.reason != EMPTY


@dataclass(frozen=True)
class SplitCounts:
    tokens: int
    documents: int
    text_bytes: int
    lengths: list[int]  # entry k counts the documents whose token count has k binary digits
    first: Cursor  # the first document's origin; a further file has the rest, unless they follow on
    with_ids: int = 0  # documents that have an id of their own


@dataclass(frozen=True)
class Manifest:
    shard: str
    start: Cursor
    stop: Cursor
    last: bool  # of its unit
    splits: dict[str, SplitCounts]  # those with documents in this shard
    skipped: dict[str, int]  # by reason
    first_fault: Skip | None
    files: dict[str, StoredFile]
    input_sha256: str | None = None  # of all records up to stop, where no input file vouches for them
    counted: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        records.require(all(map(_FILE_NAME.fullmatch, self.files)), "a file's name is not plain")

    @property
    def documents(self) -> int:
        return sum(split.documents for split in self.splits.values())

    @property
    def tokens(self) -> int:
        return sum(split.tokens for split in self.splits.values())

    @property
    def n_faults(self) -> int:
        return sum(self.skipped.values()) - self.skipped.get(EMPTY, 0)


def read_manifest(source: Location, build: PublishedBuild, index: int) -> Manifest:
    path = source / build.name / names.manifest_file(build.shards[index])
    return records.parse(Manifest, read_checked(path, build.manifest_sha256[index]), path)
