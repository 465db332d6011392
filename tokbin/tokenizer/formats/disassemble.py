"""Taking a byte-level tokenizer.json apart, for the formats that hold only tokens and merges."""

from __future__ import annotations

from typing import Any, NamedTuple

from tokbin.errors import Code, ConfigError
from tokbin.native.pipeline import Stage
from tokbin.tokenizer import pruned
from tokbin.tokenizer.formats.assemble import Merge
from tokbin.tokenizer.formats.split_patterns import NO_SPLIT, for_oniguruma
from tokbin.tokenizer.recognition import steps
from tokbin.tokenizer.recognition.declined import Declined
from tokbin.tokenizer.recognition.model import byte_alphabet, check_model

_BYTE_OF = {character: byte for byte, character in enumerate(byte_alphabet())}


class Parts(NamedTuple):
    tokens: dict[bytes, int]
    merges: list[Merge]
    pattern: str
    special_tokens: dict[str, int]
    internal: list[bytes]
    ignore_merges: bool


def cannot_hold(form: str, why: str) -> ConfigError:
    what = f"{form} cannot hold this tokenizer exactly"
    return ConfigError(Code.CANNOT_CONVERT, what, why, "write a tokenizer.json or a folder")


def parts_of(spec: dict[str, Any], form: str) -> Parts:
    """`form` names the format that is wanted, for the error."""
    try:
        return _parts(spec)
    except Declined as reason:
        raise cannot_hold(form, str(reason)) from None


def _parts(spec: dict[str, Any]) -> Parts:
    model = dict(spec["model"])
    internal = model.pop("internal", [])
    check_model(model | {"type": "BPE"} if pruned.is_pruned(spec) else model)
    pattern = _pattern(steps.flattened(spec.get("pre_tokenizer"), "pretokenizers"))
    if normalizers := steps.flattened(spec.get("normalizer"), "normalizers"):
        raise Declined(f"it has a normalizer ({normalizers[0].get('type')})")

    vocab, specials, free = model["vocab"], {}, len(model["vocab"])
    for entry in spec.get("added_tokens") or ():
        text = entry["content"]
        if not entry.get("special"):
            raise Declined(f"its added token {text!r} is not special, so it is matched in ordinary text")
        specials[text] = vocab.get(text, free)  # as `tokenizers` numbers them
        free += text not in vocab
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    ordinary = {left + right for left, right in merges} | _BYTE_OF.keys()
    tokens = {_raw(text): n for text, n in vocab.items() if text in ordinary or text not in specials}
    if missing := sum(bytes([byte]) not in tokens for byte in range(256)):
        raise Declined(f"{missing} bytes have no token")
    pairs = [(_raw(left), _raw(right)) for left, right in merges]
    return Parts(
        tokens, pairs, pattern, specials, list(map(_raw, internal)), bool(model.get("ignore_merges"))
    )


def _pattern(splitting: list[steps.Step]) -> str:
    if not splitting or splitting[-1].get("type") != "ByteLevel":
        raise Declined("its BPE is not byte-level")
    if splitting[-1].get("add_prefix_space"):
        raise Declined("it puts a space before the text")
    match splitting:
        case [{"use_regex": False}]:
            return NO_SPLIT
    try:
        return steps.pre_tokenizer_of(splitting, Stage())[0]
    except Declined:
        match splitting:
            case [{"pattern": {"Regex": str(regex)}} as split, {"use_regex": False}]:
                keeps_matches = (split["behavior"], split["invert"]) in (
                    ("Isolated", False),
                    ("Removed", True),
                )
                if keeps_matches and for_oniguruma(regex) == regex:
                    return regex
        raise Declined("no single pattern splits text as it does") from None


def _raw(token: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, token))
    except KeyError:
        raise Declined(f"its token {token!r} is not spelt in bytes") from None
