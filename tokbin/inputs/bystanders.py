"""The files in a folder that are not its data."""

from __future__ import annotations

import re
from contextlib import closing, suppress

from tokbin.errors import DataError
from tokbin.format import file_types
from tokbin.format.settings import Settings
from tokbin.inputs.batch import FilePart
from tokbin.inputs.reader import read_part
from tokbin.storage import Entry, Location, concurrently

_NOTES = re.compile(
    r"(^|/)(([^/]*[._-])?readme([._-][a-z]{2})?|licen[cs]e|notice|citation|copying|changelog|requirements"
    r"|(md5|sha\d+|check)sums?)(\.[a-z]+)?$",
    re.IGNORECASE,
)
_BOOKKEEPING = re.compile(
    r"(^|/)(_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)$|(_temporary|_delta_log|__MACOSX)/)"
    r"|\.crc$|\.checkpoint/[0-9a-f]{16}/"
)
_METADATA = re.compile(
    r"(^|/)(dataset[_-]?(dict|card)|state|index|config|croissant|summary|mix|training|tokenizer(_config)?"
    r"|([^/]*[._-])?(meta|metadata|infos?|stats|statistics|manifest|schema))\.json$",
    re.IGNORECASE,
)
_LARGEST_METADATA = 16 << 20
_DATASETS_CACHE = re.compile(r"(^|/)cache-[0-9a-f]{16}[^/]*\.arrow$")  # mapped copies of the data beside them


def is_note(name: str) -> bool:
    return bool(_NOTES.search(name)) and file_types.format_of(name) in (None, "text")


def is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.search(name))


def is_cached_copy(name: str) -> bool:
    return bool(_DATASETS_CACHE.search(name))


def metadata_among(root: Location, entries: list[Entry], settings: Settings) -> set[str]:
    """A name only makes a file suspect, since data may be called high_school_statistics.json."""
    suspects = [
        entry for entry in entries if entry.size <= _LARGEST_METADATA and _METADATA.search(entry.name)
    ]

    def holds_text(entry: Entry) -> bool:
        part = FilePart(root / entry.name, entry.size, entry.version, 0, entry.size)
        with suppress(DataError), closing(read_part(part, settings)) as batches:
            return any(len(batch.texts) for batch in batches)
        return False

    is_json = (settings.format or "json").startswith("json")
    found = concurrently(holds_text, suspects) if is_json else [False] * len(suspects)
    metadata = {entry.name for entry, is_data in zip(suspects, found, strict=True) if not is_data}
    # Where there is nothing else, reading them says best what is wrong.
    has_data = any(
        file_types.format_of(entry.name, settings) and entry.name not in metadata for entry in entries
    )
    return metadata if has_data else set()
