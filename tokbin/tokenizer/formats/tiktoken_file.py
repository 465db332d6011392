"""tiktoken's vocabularies. A line of the file is a token in base64, then its rank, which is also its id."""

from __future__ import annotations

import base64
import re
from dataclasses import replace
from typing import Any

from tokbin.storage import Location
from tokbin.tokenizer.files import CONFIG_FILE, TokenizerFiles, unusable
from tokbin.tokenizer.formats import byte_level, published
from tokbin.tokenizer.formats.byte_level import (
    Parts,
    cannot_hold,
    check_bytes,
    damaged,
    effective,
    merges_of,
    numbered_lines,
    unreached,
)
from tokbin.tokenizer.formats.split_patterns import TIKTOKEN_CL100K

FORM = "a .tiktoken file"
MODEL_FILE = "tiktoken.model"
_KIMI_CLASS, _KIMI_RESERVED_IDS = "tokenization_kimi.TikTokenTokenizer", 256
_START = re.compile(rb"[A-Za-z0-9+/]+=* \d+\r?\n")
_WHITE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_WHITE_BYTES = _WHITE.encode()


def recognises(name: str, data: bytes) -> bool:
    return name.endswith(".tiktoken") or bool(_START.match(data))


def read(
    file: Location, data: bytes, pattern: str, special: byte_level.SpecialTokens | None
) -> dict[str, Any]:
    tokens: dict[bytes, int] = {}
    lines: dict[int, int] = {}
    for number, line in numbered_lines(data):
        try:
            text, digits = line.split()
            # Whisper's file ends with an empty token, spelt "=".
            token, rank = b"" if text == b"=" else base64.b64decode(text, validate=True), int(digits)
        except ValueError:
            raise damaged(file, number, f"{line[:60]!r} is not a token in base64 and a rank") from None
        if not 0 <= rank < byte_level.ID_LIMIT:
            raise damaged(file, number, f"the rank {rank} is out of range")
        if token in tokens or rank in lines:
            earlier = lines[tokens.get(token, rank)]
            raise damaged(file, number, f"line {earlier} has the same token or rank")
        tokens[token], lines[rank] = rank, number
    check_bytes(file, tokens)
    return spec_of(tokens, pattern, byte_level.numbered(special, lines))


def from_folder(
    file: Location, data: bytes, pattern: str | None, special: byte_level.SpecialTokens | None
) -> TokenizerFiles | None:
    """A model's tiktoken.model with its config files, or None if nothing says how it splits text."""
    configs = published.configs_beside(file)
    config = configs.get(CONFIG_FILE, {})
    is_kimi = _KIMI_CLASS in str(config.get("auto_map"))
    if pattern is None and not is_kimi:
        return None
    if not special:
        first = len(data.split()) // 2
        reserved = range(first, first + _KIMI_RESERVED_IDS) if is_kimi else ()
        names = {number: f"<|reserved_token_{number}|>" for number in reserved} | _listed(file, config)
        special = {text: number for number, text in names.items()}
    spec = read(file, data, "kimi" if pattern is None else pattern, special)
    return replace(TokenizerFiles.of(file.parent.name, spec), configs=configs)


def _listed(file: Location, config: dict[str, Any]) -> dict[int, str]:
    """tiktoken has no other added tokens than special ones, whatever the config calls them."""
    try:
        entries = config.get("added_tokens_decoder") or {}
        return {int(number): str(entry["content"]) for number, entry in entries.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        why = f"added_tokens_decoder in its {CONFIG_FILE} does not map ids to tokens"
        raise unusable(str(file.parent), why, "fetch that file again, or give --special TOKEN=ID") from None


def spec_of(tokens: dict[bytes, int], pattern: str, special_tokens: dict[str, int]) -> dict[str, Any]:
    merges = merges_of(tokens)
    whole = unreached(tokens, merges)  # tiktoken finds these by looking up each piece before merging
    if pattern == TIKTOKEN_CL100K and not _minds_last_line_break(tokens, whole):
        pattern = "cl100k"
    spec = byte_level.byte_level_spec(
        tokens, merges, pattern, special_tokens, ignore_merges=bool(whole), drops_unmatched=True
    )
    if whole:
        _check_out_of_reach(spec, [text for text in special_tokens if text in spec["model"]["vocab"]], tokens)
    return spec


def write(parts: Parts) -> bytes:
    if parts.internal:
        raise cannot_hold(FORM, "it is a Pruned BPE, and tiktoken has no internal tokens")
    merges = merges_of(parts.tokens)
    if merges != parts.merges and merges != effective(parts.merges):
        raise cannot_hold(FORM, "tiktoken merges in the order of the ids, and its merges go otherwise")
    if not parts.ignore_merges and (whole := unreached(parts.tokens, merges)):
        raise cannot_hold(FORM, f"it never gives its token {whole[0]!r}, and tiktoken would")
    ordered = sorted(parts.tokens.items(), key=lambda item: item[1])
    return b"".join(b"%s %d\n" % (base64.b64encode(token) or b"=", rank) for token, rank in ordered)


def _minds_last_line_break(tokens: dict[bytes, int], whole: list[bytes]) -> bool:
    """Whether cutting the white space that ends a text after its last line break could change the ids."""
    white = [token for token in tokens if not token.strip(_WHITE_BYTES)]
    spans_the_cut = any(re.search(rb"[\r\n][^\r\n]+\Z", token) for token in white)
    return spans_the_cut or not set(white).isdisjoint(whole)


def _check_out_of_reach(spec: dict[str, Any], listed: list[str], tokens: dict[bytes, int]) -> None:
    """The look-up of whole pieces must not turn plain text into a special token that the model lists."""
    if texts := [text for text in listed if text.encode() not in tokens]:
        from tokbin.tokenizer.reference import Reference

        kept = {*texts, *(byte_level.spell(bytes([byte])) for byte in range(256))}
        vocab = {token: number for token, number in spec["model"]["vocab"].items() if token in kept}
        small: dict[str, Any] = spec | {
            "added_tokens": [],
            "model": spec["model"] | {"vocab": vocab, "merges": []},
        }
        library = Reference(TokenizerFiles.of("", small).data, "with this pattern", parse_special=False)
        for text in texts:
            if library.encode_one(text) == [vocab[text]]:
                why = (
                    "the pattern leaves it in one piece, so with a gap in the ids plain text would become it"
                )
                raise byte_level.special_clash(text, why)
