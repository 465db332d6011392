"""Signs that a text file is not one document: marks between documents, JSON Lines, or WARC records."""

from __future__ import annotations

import json
import re
from collections import Counter

import numpy as np

from tokbin.format.manifest import JSON_IN_TEXT, MARKS_IN_TEXT, WARC_IN_TEXT
from tokbin.format.settings import Settings
from tokbin.inputs.reader import Counts

MARKS = (
    *(f"<|{word}|>" for word in ("endoftext", "end_of_text", "startoftext", "begin_of_text", "eos", "eod")),
    *(f"<{word}>" for word in ("/s", "/doc", "eos", "EOS", "eod", "EOD", "endoftext")),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
)
FEWEST_MARKS = 8
FEWEST_MARK_LINES = 4  # for a `<|mark|>` that is all of its line
MOST_MARKS_JUDGED = 200
LONGEST_LINE_PARSED = 1 << 20

_MARK = re.compile(b"|".join(re.escape(mark.encode()) for mark in MARKS))
_OBJECT = re.compile(rb'\s*\{ ?"')
_WARC = re.compile(rb"WARC/\d\.\d+\r?\nWARC-", re.IGNORECASE)
_QUOTING = frozenset(b"\"'`")
_LINE_ENDS = (b"", b"\n", b"\r")


def structure_counts(texts: list[bytes], n_records: int, settings: Settings) -> Counts:
    """`texts` are the first documents of their files, and the first of a batch's records."""
    counts: Counts = {}
    for index, text in enumerate(texts):
        if kind := _structure_of(text, settings):
            counts.setdefault(kind, np.zeros(n_records, np.int64))[index] = 1
    return counts


def _structure_of(text: bytes, settings: Settings) -> str | None:
    if _WARC.match(text):
        return WARC_IN_TEXT
    if settings.format is None and (first := _OBJECT.match(text)) and _is_json_lines(text, first.end()):
        return JSON_IN_TEXT
    if settings.separator is None and b"<" in text and (mark := _dividing_mark(text)):
        return MARKS_IN_TEXT + mark
    return None


def _is_json_lines(text: bytes, start: int) -> bool:
    """Whether its first two lines are objects. Of a very long one, the start will do."""
    lines = text[text.rfind(b"{", 0, start) :][:LONGEST_LINE_PARSED].split(b"\n", 2)
    if len(lines) < 3 and len(text) > LONGEST_LINE_PARSED:
        lines.pop()
    try:
        return all(isinstance(json.loads(line), dict) for line in lines[:2] if line.strip())
    except (ValueError, RecursionError):
        return False


def _dividing_mark(text: bytes) -> str | None:
    """One that comes often, and nearly always as a divider: not in quotes, nor as a word of a sentence."""
    votes: dict[bytes, list[bool]] = {}
    lines: Counter[bytes] = Counter()
    for _, found in zip(range(MOST_MARKS_JUDGED), _MARK.finditer(text), strict=False):
        before, after = text[max(found.start() - 1, 0) : found.start()], text[found.end() : found.end() + 1]
        if found[0].startswith(b"<|"):
            lines[found[0]] += before in _LINE_ENDS and after in _LINE_ENDS
            is_word = before == b" " and after not in _LINE_ENDS
            divides = not is_word and not (set(before) <= _QUOTING and before and after == before)
        else:  # these are tags of markup too
            divides = before != b">" and after in _LINE_ENDS
        votes.setdefault(found[0], []).append(divides)
    for mark, each in votes.items():
        is_often = sum(each) >= FEWEST_MARKS or lines[mark] >= FEWEST_MARK_LINES
        if is_often and sum(each) >= 0.9 * len(each):
            return mark.decode()
    return None
