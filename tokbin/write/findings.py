"""Words for what was found in the records: why one is unusable, and what was counted of the others."""

from __future__ import annotations

from tokbin.errors import Code, DataError, Issue
from tokbin.format import file_types
from tokbin.format.manifest import (
    DOUBLED_BOS,
    DOUBLED_EOS,
    EOS_IN_TEXT,
    LONE_SURROGATE,
    NO_SEPARATOR,
    RESPELLED_FIELD,
    SPECIAL_IN_TEXT,
    UNKNOWN_TOKEN,
)
from tokbin.format.settings import Settings
from tokbin.inputs.batch import Dropped

_NAME_THE_FIELD = "name the field that holds the text with --field"
FIXES = {
    "no-field": _NAME_THE_FIELD,
    "not-text": _NAME_THE_FIELD,
    "invalid-utf8": "name the encoding with --encoding, such as cp1252 or gb18030",
}

_REMARKS = {
    LONE_SURROGATE: (Code.TEXT_MENDED, "{count:,} lone surrogate(s), which UTF-8 cannot hold, became U+FFFD"),
    RESPELLED_FIELD: (
        Code.FIELD_RESPELLED,
        "{count:,} record(s) have no {field!r}; a key that differs in case or outer spaces was taken",
    ),
    NO_SEPARATOR: (
        Code.NO_SEPARATOR,
        "{count:,} text file(s) do not hold the separator {separator!r}, and became one document each",
    ),
    UNKNOWN_TOKEN: (Code.UNKNOWN_TOKENS, "{count:,} piece(s) of text became the unknown token"),
    SPECIAL_IN_TEXT: (Code.SPECIAL_IN_TEXT, "the tokenizer made {count:,} special id(s) of plain text"),
    EOS_IN_TEXT: (
        Code.SPECIAL_IN_TEXT,
        "the tokenizer made {count:,} EOS id(s) of plain text, so a trainer that looks for EOS will cut "
        "documents there; remove that text, or name another token with --eos-token",
    ),
    DOUBLED_BOS: (
        Code.SPECIAL_DOUBLED,
        "{count:,} document(s) begin with BOS already, and now have two; if all do, leave out --bos",
    ),
    DOUBLED_EOS: (
        Code.SPECIAL_DOUBLED,
        "{count:,} document(s) end in EOS already, and now have two; if all do, pass --no-eos",
    ),
}
_WARNINGS = (NO_SEPARATOR, EOS_IN_TEXT, DOUBLED_BOS, DOUBLED_EOS)


def remarks(counted: dict[str, int], settings: Settings) -> list[Issue]:
    return [
        Issue(
            code,
            "warning" if kind in _WARNINGS else "info",
            words.format(count=counted[kind], field=settings.field, separator=settings.separator),
            counted[kind],
        )
        for kind, (code, words) in _REMARKS.items()
        if kind in counted
    ]


def nothing_usable(path: str, first: Dropped, settings: Settings) -> DataError:
    fix = FIXES.get(first.reason, "mend the file, or say what it is with --format")
    why = f"{file_types.name_place(path, first.place, settings)}: {first.detail}".removeprefix(path).lstrip(
        ":, "
    )
    return DataError(
        Code.NO_USABLE_RECORD, f"{path} has no usable record", why, f"{fix}; or leave it out with --pattern"
    )
