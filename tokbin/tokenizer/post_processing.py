"""Truncation, the template and padding, as `tokenizers` 0.23 does them, on ids from any engine."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from tokbin.errors import Code, ConfigError, bad_argument
from tokbin.native import Ids
from tokbin.tokenizer.encoding import Encoding, Spans, Stretch
from tokbin.tokenizer.files import unusable
from tokbin.tokenizer.loaded import LoadedTokenizer

Side = Literal["left", "right"]


class Options(TypedDict, total=False):
    add_special_tokens: bool
    offsets: bool
    max_length: int | None
    truncation: Literal["longest_first", "only_first", "only_second"]
    truncation_side: Side
    padding: bool | int
    pad_to_multiple_of: int | None
    padding_side: Side
    pad_id: int | None


_ALLOWED = {
    "truncation": ("longest_first", "only_first", "only_second"),
    "truncation_side": ("right", "left"),
    "padding_side": ("right", "left"),
}
_LEAST = {"max_length": 0, "padding": 0, "pad_to_multiple_of": 1, "pad_id": 0}


class Part(NamedTuple):
    """The tokens of one text."""

    ids: Ids
    spans: Spans | None = None


class _Row(NamedTuple):
    parts: list[Part]
    stretches: list[Stretch]


class PostProcessing:
    def __init__(self, loaded: LoadedTokenizer, options: Options) -> None:
        for name, value in options.items():
            _check(name, value)
        if "truncation" in options and options.get("max_length") is None:
            raise bad_argument("max_length", None, "given with truncation")
        self._loaded, self._options = loaded, options
        self._templates: dict[int, list[Slot]] = {}

    def apply(self, batch: Sequence[Sequence[Part]]) -> list[Encoding]:
        """Each item has the tokens of one text, or of two."""
        rows = [self._row(parts) for parts in batch]
        padding, multiple = self._options.get("padding"), self._options.get("pad_to_multiple_of")
        if padding or multiple:
            sizes = [sum(stretch.size for stretch in row.stretches) for row in rows]
            length = padding if padding and padding is not True else max(sizes, default=0)
            length += -length % (multiple or 1)
            pad_id = self._pad_id()
            for row, size in zip(rows, sizes, strict=True):
                at = 0 if self._options.get("padding_side") == "left" else len(row.parts)
                missing = max(length - size, 0)
                row.parts.insert(at, Part(np.full(missing, pad_id, self._loaded.vocabulary.dtype)))
                row.stretches.insert(at, Stretch(missing, is_special=1, is_attended=0))
        return list(map(self._joined, rows))

    def _row(self, texts: Sequence[Part]) -> _Row:
        if len(texts) not in self._templates:
            with_special = bool(self._options.get("add_special_tokens"))
            self._templates[len(texts)] = _template(
                self._loaded, is_pair=len(texts) == 2, with_special=with_special
            )
        slots = self._templates[len(texts)]
        if (most := self._options.get("max_length")) is not None:
            added = sum(len(content) for content, _ in slots if isinstance(content, list))
            if most < added:
                raise bad_argument("max_length", most, f"at least {added}, which the template adds")
            sizes = self._kept([len(text.ids) for text in texts], most - added)
            texts = list(map(self._cut, texts, sizes))
        row = _Row([], [])
        for content, type_id in slots:
            is_special = isinstance(content, list)
            part = texts[content] if isinstance(content, int) else Part(np.array(content, texts[0].ids.dtype))
            row.parts.append(part)
            row.stretches.append(Stretch(len(part.ids), type_id, int(is_special)))
        return row

    def _kept(self, sizes: list[int], room: int) -> list[int]:
        excess, strategy = sum(sizes) - room, self._options.get("truncation", "longest_first")
        if excess <= 0 or room == 0:
            return [min(size, room) for size in sizes]
        if strategy == "longest_first":
            if len(sizes) == 1:
                return [room]
            shorter = min(*sizes, room // 2)
            return [room - shorter, shorter] if sizes[0] > sizes[1] else [shorter, room - shorter]
        which = int(strategy == "only_second")
        if which == len(sizes) or sizes[which] <= excess:
            raise ConfigError(
                Code.BAD_ARGUMENT,
                f"cannot truncate {' and '.join(map(str, sizes))} tokens to {room} by {strategy}",
                "nothing would be left of that text",
                'raise max_length, or pass truncation="longest_first"',
            )
        return [size - excess * (index == which) for index, size in enumerate(sizes)]

    def _cut(self, text: Part, size: int) -> Part:
        kept = (
            slice(len(text.ids) - size, None)
            if self._options.get("truncation_side") == "left"
            else slice(size)
        )
        return Part(text.ids[kept], None if text.spans is None else text.spans[kept])

    def _pad_id(self) -> int:
        given, vocabulary = self._options.get("pad_id"), self._loaded.vocabulary
        pad_id = self._loaded.pad_id if given is None else given
        if pad_id is None:
            why, fix = (
                "it has no pad token, nor a reserved one",
                "pass pad_id, such as pad_id=tokenizer.eos_id",
            )
            raise ConfigError(Code.NO_PAD, f"cannot pad with the tokenizer {vocabulary.name}", why, fix)
        if pad_id >= vocabulary.size:
            raise bad_argument("pad_id", pad_id, f"below {vocabulary.size:,}")
        return pad_id

    def _joined(self, row: _Row) -> Encoding:
        parts = row.parts or [Part(np.empty(0, self._loaded.vocabulary.dtype))]
        spans = None
        if self._options.get("offsets"):
            spans = np.concatenate(
                [np.zeros((len(ids), 2), np.int64) if spans is None else spans for ids, spans in parts]
            )
        return Encoding(np.concatenate([part.ids for part in parts]), self._loaded, row.stretches, spans)


def _check(name: str, value: Any) -> None:
    if name not in Options.__annotations__:
        raise bad_argument("an option", name, f"one of {', '.join(Options.__annotations__)}")
    if name in _ALLOWED and value not in _ALLOWED[name]:
        raise bad_argument(name, value, " or ".join(map(repr, _ALLOWED[name])))
    if (
        name in _LEAST
        and value is not None
        and not (isinstance(value, Integral) and int(value) >= _LEAST[name])
    ):
        expected = (
            "True for the longest, or a length" if name == "padding" else f"an integer from {_LEAST[name]}"
        )
        raise bad_argument(name, value, expected)


class Slot(NamedTuple):
    """A post-processor is read as a row of these."""

    content: int | list[int]  # which of the texts, or special ids
    type_id: int = 0


def _template(loaded: LoadedTokenizer, *, is_pair: bool, with_special: bool) -> list[Slot]:
    # ByteLevel only trims offsets.
    steps = [step for step in loaded.post_processor if step.get("type") != "ByteLevel"]
    slots = [Slot(0), Slot(1, 1)][: 1 + is_pair] if not steps else _slots(steps[0], is_pair)
    why = None
    if slots is None or steps[1:]:
        why = "its post-processor is not one template"
    elif not with_special:
        return [slot for slot in slots if isinstance(slot.content, int)]
    elif all(0 <= id < loaded.vocabulary.size for ids, _ in slots if isinstance(ids, list) for id in ids):
        return slots
    fix = "mend its post_processor, or encode single texts without add_special_tokens"
    raise unusable(loaded.vocabulary.name, why or "its template has an id outside the vocabulary", fix)


def _slots(step: dict[str, Any], is_pair: bool) -> list[Slot] | None:
    match step:
        case {"cls": [_, int(first)], "sep": [_, int(last)]}:
            is_roberta = "trim_offsets" in step  # old files name no type
            second = [Slot([last]), Slot(1), Slot([last])] if is_roberta else [Slot(1, 1), Slot([last], 1)]
            return [Slot([first]), Slot(0), Slot([last]), *second * is_pair]
        case {"single": list(single), "pair": list(pair), "special_tokens": dict(known)}:
            slots = []
            for item in pair if is_pair else single:
                match item:
                    case {"Sequence": {"id": name, "type_id": type_id}} if name == "A" or is_pair:
                        slots.append(Slot(int(name == "B"), type_id))
                    case {"SpecialToken": {"id": name, "type_id": type_id}} if name in known:
                        slots.append(Slot(known[name]["ids"], type_id))
                    case _:
                        return None
            return slots
    return None
