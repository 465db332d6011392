"""The normalizer and the pre-tokenizer: which family they are, and how they change the text."""

from typing import Any

from tokbin.native.pipeline import Family, Prefix, Stage
from tokbin.tokenizer.recognition.declined import Declined, check_keys
from tokbin.tokenizer.recognition.patterns import SPELLINGS

SPACE_MARK = "\u2581"

Step = dict[str, Any]

_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_PREPEND = {"type": "Prepend", "prepend": SPACE_MARK}
_NORMALIZERS: list[tuple[list[Any], Stage]] = [
    ([], Stage()),
    ([{"type": "NFC"}], Stage(rewrite="nfc")),
    ([_REPLACE], Stage(rewrite="spaces")),
    ([_PREPEND, _REPLACE], Stage(rewrite="spaces", prefix="always")),
]
_SCHEMES: dict[str, Prefix] = {"always": "if-missing", "first": "if-missing-at-start", "never": "never"}
_DIGITS = {"type": "Digits", "individual_digits": True}

# Gemma's. It finds nothing, since the normalizer has left no spaces.
_SPLIT_AT_SPACES = {
    "type": "Split",
    "pattern": {"String": " "},
    "behavior": "MergedWithPrevious",
    "invert": False,
}


def flattened(part: Any, sequence_key: str) -> list[Step]:
    if part is None:
        return []
    if not isinstance(part, dict):
        raise Declined("its pipeline is malformed")
    if part.get("type") == "Sequence" and isinstance(part.get(sequence_key), list):
        return [step for inner in part[sequence_key] for step in flattened(inner, sequence_key)]
    return [part]


def normalizer_of(steps: list[Step]) -> Stage:
    for known, stage in _NORMALIZERS:
        if steps == known:
            return stage
    raise Declined(f"its normalizer ({_names(steps)}) is not one that the kernel has")


def pre_tokenizer_of(steps: list[Step], normalizer: Stage) -> tuple[Family, Stage]:
    kinds = [step.get("type") for step in steps]
    if kinds[-1:] == ["ByteLevel"] and normalizer.rewrite != "spaces":
        return _byte_level(steps[:-1], steps[-1])
    if kinds == ["Metaspace"] and normalizer.rewrite != "nfc":
        return "sentencepiece", _metaspace(steps[0])
    if steps in ([], [_SPLIT_AT_SPACES]) and normalizer.rewrite == "spaces":
        return "sentencepiece", Stage()
    raise Declined(
        f"its pre-tokenizer ({_names(steps)}) is not one that the kernel has after this normalizer"
    )


def splits_at_spaces(steps: list[Step]) -> bool:
    return any(step.get("type") == "Metaspace" and step.get("split") is not False for step in steps)


def _byte_level(before: list[Step], last: Step) -> tuple[Family, Stage]:
    check_keys(last, {"type", "add_prefix_space", "trim_offsets", "use_regex"}, "pre-tokenizer")
    uses_regex = last.get("use_regex", True)
    if last.get("add_prefix_space") is None:
        raise Declined("its pre-tokenizer leaves out add_prefix_space")
    if last["add_prefix_space"]:
        if before or uses_regex is not True:
            raise Declined("its pre-tokenizer sets add_prefix_space for each piece")
        return "gpt2", Stage(prefix="if-missing")
    if uses_regex is True and before in ([], [_DIGITS]):
        return "smollm" if before else "gpt2", Stage()
    if uses_regex is not False or {str(step.get("type")) for step in before} != {"Split"}:
        steps = _names([*before, last]) + ("" if uses_regex else " with use_regex off")
        raise Declined(f"its pre-tokenizer ({steps}) is not one that the kernel has")

    family = SPELLINGS.get(tuple(_pattern(step, is_alone=len(before) == 1) for step in before))
    if family is None:
        raise Declined("its split pattern is not one that the kernel has")
    return family, Stage()


def _pattern(split: Step, *, is_alone: bool) -> str:
    check_keys(split, {"type", "pattern", "behavior", "invert"}, "Split")
    # A lone pattern matches all of a text, so to keep only its matches (OLMo 2) changes nothing.
    accepted = [("Isolated", False), ("Removed", True)] if is_alone else [("Isolated", False)]
    if (split.get("behavior"), split.get("invert")) not in accepted:
        raise Declined(f"its Split has behavior {split.get('behavior')} and invert {split.get('invert')}")
    pattern = split.get("pattern")
    return str(pattern.get("Regex")) if isinstance(pattern, dict) and len(pattern) == 1 else ""


def _metaspace(step: Step) -> Stage:
    known = {"type", "replacement", "prepend_scheme", "split", "add_prefix_space", "str_rep"}
    check_keys(step, known, "Metaspace")
    scheme = str(step.get("prepend_scheme", "always"))
    is_consistent = step.get("add_prefix_space") is not False or scheme == "never"
    if step.get("replacement") != SPACE_MARK or scheme not in _SCHEMES or not is_consistent:
        raise Declined("its Metaspace has an unusual replacement or prepend_scheme")
    return Stage(rewrite="spaces", prefix=_SCHEMES[scheme])


def _names(steps: list[Step]) -> str:
    return ", ".join(str(step.get("type", "unnamed")) for step in steps) or "none"
