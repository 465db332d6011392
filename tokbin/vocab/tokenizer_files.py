"""From merges to a tokenizer's files. Ids run bytes, visible tokens as they were made, special tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tokbin.errors import Code, ConfigError, DataError, Issue, bad_argument
from tokbin.progress import Reporter
from tokbin.tokenizer import pruned
from tokbin.tokenizer.files import CONFIG_FILE, MAIN_FILE, TokenizerFiles
from tokbin.tokenizer.formats import pruned_files
from tokbin.tokenizer.formats.byte_level import byte_level_spec, parts_of
from tokbin.tokenizer.special import config_of
from tokbin.tokenizer.summary import Summary
from tokbin.vocab.merging import Merges


def checked_specials(given: str | Iterable[str]) -> list[str]:
    tokens = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if isinstance(given, Mapping) or any(re.fullmatch(r".+=\d+", str(token)) for token in tokens):
        raise bad_argument("--special", given, "given without ids: special tokens come last, in their order")
    seen = set()
    for token in tokens:
        if not isinstance(token, str) or len(token) < 2 or token != token.encode(errors="replace").decode():
            raise bad_argument("--special", token, "valid UTF-8 of two characters or more")
        if token in seen:
            raise bad_argument("--special", token, "given once")
        seen.add(token)
    return tokens


def files_of(merges: Merges, family: str, specials: list[str], reporter: Reporter) -> dict[str, bytes]:
    tokens = [bytes([byte]) for byte in range(256)]
    for left, right in merges.pairs:
        tokens.append(tokens[left] + tokens[right])
    visible, internal = tokens[:256], list[bytes]()
    for token, is_visible in zip(tokens[256:], merges.is_visible, strict=True):
        (visible if is_visible else internal).append(token)
    if len(longest := max(internal, key=len, default=b"")) > pruned.LONGEST_INTERNAL:
        raise DataError(
            Code.CANNOT_PRUNE,
            f"an internal token of {len(longest):,} bytes begins with {longest[:20]!r}",
            f"the encoder expands none of over {pruned.LONGEST_INTERNAL:,}",
            "remove such long unbroken runs from the text, or train without pruning",
        )
    special_ids = {token: number for number, token in enumerate(specials, len(visible))}
    ids = {token: number for number, token in enumerate(visible)}
    pairs = [(tokens[left], tokens[right]) for left, right in merges.pairs]
    try:
        spec = byte_level_spec(ids, pairs, family, special_ids, internal=internal)
    except ConfigError as clash:  # its advice is to choose an id, which training does not offer
        clash.fix = "spell it as no word is, such as <|name|>; the counts are kept"
        raise
    files = {
        MAIN_FILE: json.dumps(spec, ensure_ascii=False).encode(),
        CONFIG_FILE: json.dumps(_config(special_ids, reporter), indent=1).encode(),
    }
    if merges.threshold is not None:
        files |= pruned_files.write(parts_of(spec, pruned_files.FORM))
    return files


def _config(ids: dict[str, int], reporter: Reporter) -> dict[str, Any]:
    """BOS and EOS by their well-known names. Without one for EOS, the first other token is taken."""
    settings = {CONFIG_FILE: {"clean_up_tokenization_spaces": False}}
    files = TokenizerFiles("", b'{"model": {}}', settings)
    config = config_of(files, Summary.of(files, ids))
    if "eos_token" not in config and (others := [token for token in ids if token != config.get("bos_token")]):
        config["eos_token"] = others[0]
        message = f"EOS is {others[0]!r}, the first --special, since none has a well-known name"
        reporter.note(Issue(Code.SPECIAL_TOKEN_CHOSEN, "info", message))
    return config
