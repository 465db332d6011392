"""Writes a family's tokenizer.json, its pipeline spelt as in the maker's own: `convert NAME PATH`."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.families import vocabularies

Spec = dict[str, Any]

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = [f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"]
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

LLAMA3 = "|".join([_CONTRACTION, _LEAD + r"\p{L}+", r"\p{N}{1,3}", _SIGNS + r"[\r\n]*", _SPACES])
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = "|".join([_CONTRACTION, _LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES])
LLAMA4 = "|".join(
    [*(f"{word}{_CONTRACTION}?" for word in _CASED_WORDS), r"\p{N}{1,3}", _SIGNS + r"[\r\n/]*", _SPACES]
)
TEKKEN = "|".join([*_CASED_WORDS, r"\p{N}", _SIGNS + r"[\r\n/]*", _SPACES])
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    # DeepSeek's file has the line breaks themselves in its pattern, where the others have escapes.
    (
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
        r" ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES
    ).replace(r"\r\n", "\r\n"),
]

_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_PIECE_DECODERS = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]


def _added(contents: Iterable[str], *, special: bool = True, normalized: bool = False) -> list[Spec]:
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": normalized}
    return [{"content": content, **flags, "special": special} for content in contents]


def _reserved(template: str, count: int) -> list[str]:
    return [template.format(number) for number in range(count)]


def _split(pattern: Spec, behavior: str = "Isolated") -> Spec:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": behavior == "Removed"}


def _spec(tokens: Iterable[str], added: list[Spec], model: Spec, **steps: Spec | None) -> Spec:
    vocab = {token: number for number, token in enumerate(tokens)}
    ids = dict(vocab)
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": ids.setdefault(token["content"], len(ids)), **token} for token in added],
        **steps,
        "post_processor": None,
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": False,
            "vocab": vocab,
            **model,
        },
    }


def _byte_level(
    tokens: list[bytes],
    patterns: list[str],
    added: list[Spec],
    *,
    ignore_merges: bool = False,
    first: Sequence[str] = (),
    behavior: str = "Isolated",
    normalizer: Spec | None = None,
) -> Spec:
    """The special tokens in `first` take the lowest ids."""
    ranks = {vocabularies.spell(token): rank for rank, token in enumerate(tokens)}
    merges = vocabularies.all_merges(ranks) if ignore_merges else list(vocabularies.trained_merges(ranks))
    splits = [_split({"Regex": pattern}, behavior) for pattern in patterns]
    return _spec(
        [*first, *ranks],
        _added(first) + added,
        {"merges": merges, "ignore_merges": ignore_merges},
        normalizer=normalizer,
        pre_tokenizer={"type": "Sequence", "pretokenizers": [*splits, _BYTE_LEVEL]},
        decoder=_BYTE_LEVEL,
    )


def _sentencepiece(
    ranks: Mapping[str, float], added: list[Spec], normalizer: Spec | None, pre_tokenizer: Spec | None
) -> Spec:
    merges = vocabularies.all_merges(ranks)
    model = {"merges": merges, "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    decoder = {"type": "Sequence", "decoders": _PIECE_DECODERS}
    return _spec(ranks, added, model, normalizer=normalizer, pre_tokenizer=pre_tokenizer, decoder=decoder)


def _llama(version: int, pattern: str, n_special: int) -> Spec:
    reserved = _reserved("<|reserved_special_token_{}|>", n_special - 2)
    added = _added(["<|begin_of_text|>", "<|end_of_text|>", *reserved])
    return _byte_level(vocabularies.llama(version), [pattern], added, ignore_merges=True)


def _tekken() -> Spec:
    named = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]"]
    first = named + _reserved("<SPECIAL_{}>", 1000)[len(named) :]
    return _byte_level(vocabularies.tekken(), [TEKKEN], [], ignore_merges=True, first=first)


def _olmo2() -> Spec:
    masks = [
        "|||PHONE_NUMBER|||",
        "|||EMAIL_ADDRESS|||",
        "|||IP_ADDRESS|||",
        *_reserved("<|extra_id_{}|>", 11),
    ]
    added = _added(["<|endoftext|>", "<|pad|>"]) + _added(masks, special=False)
    return _byte_level(vocabularies.llama(3)[:100_256], [LLAMA3], added, behavior="Removed")


def _qwen(pattern: str, size: int) -> Spec:
    tags = ["<tool_call>", "</tool_call>", "<|fim_prefix|>", "<|fim_suffix|>", "<think>", "</think>"]
    added = _added(["<|endoftext|>", "<|im_start|>", "<|im_end|>"]) + _added(tags, special=False)
    return _byte_level(vocabularies.llama(4)[:size], [pattern], added, normalizer={"type": "NFC"})


def _deepseek() -> Spec:
    def barred(*names: str) -> list[str]:
        return [f"<\uff5c{name}\uff5c>" for name in names]

    first = barred("begin▁of▁sentence", "end▁of▁sentence", "▁pad▁")
    added = _added(barred(*_reserved("place▁holder▁no▁{}", 800)))
    added += _added([*barred("fim▁hole", "User", "Assistant"), "<|EOT|>"], special=False, normalized=True)
    tokens = vocabularies.llama(4)[: 128_000 - len(first)]
    return _byte_level(
        tokens, DEEPSEEK, added, first=first, normalizer={"type": "Sequence", "normalizers": []}
    )


def _mistral(normalizer: Spec | None, pre_tokenizer: Spec | None) -> Spec:
    return _sentencepiece(vocabularies.mistral(), _added(["<unk>", "<s>", "</s>"]), normalizer, pre_tokenizer)


def _gemma() -> Spec:
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    runs = [unit * count for unit in "\n\t▁" for count in range(1, 32) if unit * count != "▁"]
    html = (
        "table caption thead tbody tfoot tr th td h1 h2 h3 h4 h5 h6 blockquote strong em b i u s sub sup code"
    )
    plain = [
        *_reserved("<unused{}>", 99),
        *runs,
        *(f"<{end}{tag}>" for end in ("", "/") for tag in html.split()),
    ]
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = dict.fromkeys([*special, *plain, *fallback, *vocabularies.as_pieces(vocabularies.llama(4))])
    ranks = {token: rank for rank, token in enumerate(tokens)}
    added = _added(special) + _added(plain, special=False)
    return _sentencepiece(ranks, added, _REPLACE, _split({"String": " "}, "MergedWithPrevious"))


MAKERS = {
    "llama3": lambda: _llama(3, LLAMA3, n_special=256),
    "llama4": lambda: _llama(4, LLAMA4, n_special=2048),
    "tekken": _tekken,
    "olmo2": _olmo2,
    "qwen2": lambda: _qwen(QWEN2, size=151_643),
    "qwen3.5": lambda: _qwen(QWEN35, size=200_000),
    "deepseek": _deepseek,
    "mistral": lambda: _mistral(
        None, {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    ),
    "llama2": lambda: _mistral(
        {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, _REPLACE]}, None
    ),
    "gemma": _gemma,
}

if __name__ == "__main__":
    name, path = sys.argv[1:]
    Path(path).write_text(json.dumps(MAKERS[name](), ensure_ascii=False), encoding="utf-8")
