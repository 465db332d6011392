"""Two faults of published tokenizer.json files: added tokens left out, and Mistral's wrong split pattern.

Sources were built from such files as they are, so loading only warns, and `tokenizer convert --mend` mends.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from typing import Any

from tokbin.errors import Code, Issue
from tokbin.tokenizer.files import ADDED_TOKENS_FILE, CONFIG_FILE, TokenizerFiles
from tokbin.tokenizer.recognition.patterns import PATTERNS
from tokbin.tokenizer.summary import Summary

# A config that tokbin writes keeps the faults under keys of its own, on which transformers does not act.
_TOKENS_KEY, _PATTERN_KEY = "tokbin_missing_tokens", "tokbin_wrong_pattern"
_MISTRAL_TYPES = ("mistral", "mistral3", "voxtral", "ministral", "pixtral")
_TEKKEN = {"Regex": PATTERNS["tekken"][0]}
_FIX = (
    "`tokbin tokenizer convert TOKENIZER OUT --mend` writes a tokenizer that {}; "
    "keep this one for a corpus that was begun with it"
)


def warnings(
    files: TokenizerFiles, summary: Summary, *, parse_special: bool, family: str | None
) -> list[Issue]:
    """`family` is the kernel's, if it runs the tokenizer. It spares parsing tokenizer.json."""
    issues = []
    # Without parse_special, a special token's string is plain text whether the token is there or not.
    missing = [each["content"] for each in _missing(files, summary) if parse_special or not each["special"]]
    if missing:
        listed = ", ".join(map(repr, missing[:4])) + (", ..." if missing[4:] else "")
        message = (
            f"the config of {files.name} declares {len(missing):,} added token(s) that its tokenizer.json "
            f"lacks ({listed}), so text that holds one gets other ids than transformers gives it. "
        )
        issues.append(Issue(Code.TOKENS_MISSING, "warning", message + _FIX.format("has them"), len(missing)))
    if family != "tekken" and _has_wrong_pattern(files, summary):
        message = (
            f"{files.name} seems to be a Mistral tokenizer with the wrong split pattern, so some text gets "
            "other ids than the model was trained on. "
        )
        fix = _FIX.format("has the right one, as transformers' fix_mistral_regex does")
        issues.append(Issue(Code.WRONG_PATTERN, "warning", message + fix))
    return issues


def recorded(files: TokenizerFiles, summary: Summary) -> dict[str, Any]:
    """For a config that replaces the files' own, so that a saved copy is warned of and mended too."""
    faults = {_TOKENS_KEY: _missing(files, summary), _PATTERN_KEY: _has_wrong_pattern(files, summary)}
    return {key: value for key, value in faults.items() if value}


def mended(files: TokenizerFiles, summary: Summary) -> TokenizerFiles:
    """As in transformers, a new token takes the next id, whatever id its config declares."""
    changes: dict[str, Any] = {}
    if missing := _missing(files, summary):
        free = count(max(summary.ids.values(), default=-1) + 1)
        ids = [
            summary.ids[text] if (text := each["content"]) in summary.ids else next(free) for each in missing
        ]
        added = [{"id": number, **each} for number, each in zip(ids, missing, strict=True)]
        changes["added_tokens"] = [*(files.spec.get("added_tokens") or ()), *added]
    if _has_wrong_pattern(files, summary):
        _, *rest = files.steps("pre_tokenizer")
        split = {"type": "Split", "pattern": _TEKKEN, "behavior": "Isolated", "invert": False}
        changes["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, *rest]}
    return replace(files, data=TokenizerFiles.of(files.name, files.spec | changes).data) if changes else files


def _missing(files: TokenizerFiles, summary: Summary) -> list[dict[str, Any]]:
    """Entries for tokenizer.json's added_tokens, without their ids."""
    specials = set(summary.special_tokens)
    declared = {
        each["content"]: each
        for each in _declared(files)
        if isinstance(each, dict) and isinstance(each.get("content"), str) and each["content"] not in specials
    }
    if not declared:  # as for most, and so tokenizer.json is not parsed
        return []
    held, named = {"", *(each["content"] for each in files.spec.get("added_tokens") or ())}, _named(files)
    entries = []
    for text, token in declared.items():
        if text not in held:
            is_special = bool(token.get("special")) or text in named
            flags = {flag: bool(token.get(flag)) for flag in ("single_word", "lstrip", "rstrip")}
            normalized = bool(token.get("normalized", not is_special))
            entries.append({"content": text, **flags, "normalized": normalized, "special": is_special})
    return entries


def _declared(files: TokenizerFiles) -> list[Any]:
    """In the order of their ids. transformers reads added_tokens.json only if the config has no list."""
    config = files.configs.get(CONFIG_FILE, {})
    if isinstance(kept := config.get(_TOKENS_KEY), list):
        return kept
    if isinstance(by_id := config.get("added_tokens_decoder"), dict):
        return [by_id[number] for number in sorted(filter(str.isdecimal, by_id), key=int)]
    ids = files.configs.get(ADDED_TOKENS_FILE, {}).get("ids", {})
    return [
        {"content": text} for text in sorted((text for text in ids if type(ids[text]) is int), key=ids.get)
    ]


def _named(files: TokenizerFiles) -> list[Any]:
    """The tokens that a config gives a role, or lists as special."""
    tokens = []
    for config in files.configs.values():
        for key, value in config.items():
            if key.endswith(("_token", "_special_tokens")):
                tokens += value if isinstance(value, list) else [value]
    return [token.get("content") if isinstance(token, dict) else token for token in tokens]


def _has_wrong_pattern(files: TokenizerFiles, summary: Summary) -> bool:
    """transformers goes by config.json. Tekken's control tokens also tell a tokenizer that has none."""
    model = files.configs.get("config.json", {})
    release = str(model.get("transformers_version")).partition(".")[0]
    is_mistral = (
        (model.get("model_type") in _MISTRAL_TYPES and not (release.isdecimal() and int(release) >= 5))
        or (summary.ids.get("[INST]"), summary.ids.get("[/INST]")) == (3, 4)
        or files.configs.get(CONFIG_FILE, {}).get(_PATTERN_KEY) is True
    )
    if not is_mistral or len(summary.ids) <= 100_000:  # the smaller ones are SentencePiece's
        return False
    steps = files.steps("pre_tokenizer")
    return [step.get("type") for step in steps] == ["Split", "ByteLevel"] and steps[0]["pattern"] != _TEKKEN
