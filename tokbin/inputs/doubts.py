"""What the list of input files suggests has gone wrong."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from tokbin.errors import Code, Issue
from tokbin.format import file_types
from tokbin.format.plan import InputFile
from tokbin.format.settings import Settings

# A folder's whole name, or the word of a file's name that comes before its number or extension.
_SPLIT = r"(?:^|/)(?:{0})/|(?:^|[/._-])(?:{0})(?:[._-]?\d[^/]*|(?:\.\w+)+)$"
_TRAIN, _HELD_OUT = (re.compile(_SPLIT.format(words)) for words in ("train", "test|val|valid|validation|dev"))


def doubts(files: list[InputFile], settings: Settings) -> Iterator[Issue]:
    by_format = defaultdict(list)
    for file in files:
        by_format[file_types.format_of(file.name, settings)].append(file.name)
    if len(by_format) > 1:
        listed = "; ".join(f"{len(names):,} {kind} ({some(names)})" for kind, names in by_format.items())
        yield Issue(Code.MIXED_FILES, "info", f"reading files of several formats: {listed}")

    # An empty text file is an empty record, and is counted as one.
    if empty := [
        file.name for file in files if not (file.size or file_types.is_one_document(file.name, settings))
    ]:
        message = f"{len(empty):,} file(s) are empty, as a failed download leaves them: {some(empty)}"
        yield Issue(Code.EMPTY_FILES, "warning", message, len(empty))

    training = {file.root for file in files if "train" in file.name and _TRAIN.search(file.name)}
    if held_out := [file.name for file in files if file.root in training and _HELD_OUT.search(file.name)]:
        message = (
            f"{len(held_out):,} file(s) seem to be held out ({some(held_out)}), but are read with the "
            "training files; choose with --pattern, or name each part in a --from of its own"
        )
        yield Issue(Code.MIXED_FILES, "warning", message, len(held_out))


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
