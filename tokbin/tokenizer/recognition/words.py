"""Recognises WordPiece with BERT's steps, and Unigram with those of T5 and XLM-R."""

import json
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tokbin.native.pipeline import NO_ID, Unigram, WordModel, WordPiece
from tokbin.tokenizer.recognition import character_map
from tokbin.tokenizer.recognition.parts import (
    Declined,
    Step,
    check_keys,
    check_vocabulary,
    flattened,
    metaspace,
    step_names,
)

_WORD_PIECE_KEYS = {"vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"}
_BERT_SWITCHES = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
_POWERS_OF_TEN = [float(10**exponent) for exponent in range(309)]


def kind_of(model: Any) -> Literal["wordpiece", "unigram"] | None:
    """Older files, those of BERT and T5 among them, do not name the type."""
    if not isinstance(model, dict) or "merges" in model:
        return None
    if model.get("type", "WordPiece") == "WordPiece" and model.keys() >= _WORD_PIECE_KEYS:
        return "wordpiece"
    is_unigram = model.get("type", "Unigram") == "Unigram" and isinstance(model.get("vocab"), list)
    return "unigram" if is_unigram else None


def word_piece(spec: dict[str, Any]) -> tuple[WordModel, dict[str, int]]:
    """With each token's id."""
    model = spec["model"]
    check_keys(model, {"type", *_WORD_PIECE_KEYS}, "model")
    check_vocabulary(vocab := model["vocab"])
    if (steps := flattened(spec.get("pre_tokenizer"), "pretokenizers")) != [{"type": "BertPreTokenizer"}]:
        raise Declined(
            f"its pre-tokenizer ({step_names(steps)}) is not one that the kernel has for WordPiece"
        )
    prefix, longest = model["continuing_subword_prefix"], model["max_input_chars_per_word"]
    if not isinstance(prefix, str) or type(longest) is not int or not 0 <= longest < 1 << 63:
        raise Declined("its model is malformed")
    if not isinstance(model["unk_token"], str) or model["unk_token"] not in vocab:
        raise Declined("its unk_token is not in its vocabulary")
    options = WordPiece(*_bert_switches(flattened(spec.get("normalizer"), "normalizers")), prefix, longest)
    ids = np.fromiter(vocab.values(), np.uint32, len(vocab))
    return WordModel(*_packed(vocab), ids, vocab[model["unk_token"]], options), vocab


def _bert_switches(steps: list[Step]) -> tuple[bool, bool, bool, bool]:
    if not steps:
        return False, False, False, False
    if [step.get("type") for step in steps] != ["BertNormalizer"]:
        raise Declined(f"its normalizer ({step_names(steps)}) is not one that the kernel has for WordPiece")
    check_keys(steps[0], {"type", *_BERT_SWITCHES}, "normalizer")
    cleans, spaces_han, strips, lowers = map(steps[0].get, _BERT_SWITCHES)
    strips = lowers if strips is None else strips
    if set(map(type, (cleans, spaces_han, strips, lowers))) != {bool}:
        raise Declined("its normalizer is malformed")
    return bool(cleans), bool(spaces_han), bool(strips), bool(lowers)


def unigram(spec: dict[str, Any], data: bytes | None) -> tuple[WordModel, dict[str, int]]:
    """With each token's id."""
    model = spec["model"]
    check_keys(model, {"type", "vocab", "unk_id", "byte_fallback"}, "model")
    steps = flattened(spec.get("pre_tokenizer"), "pretokenizers")
    if [step.get("type") for step in steps] != ["WhitespaceSplit", "Metaspace"]:
        raise Declined(f"its pre-tokenizer ({step_names(steps)}) is not one that the kernel has for Unigram")
    check_keys(steps[0], {"type"}, "pre-tokenizer")
    if metaspace(steps[1]).prefix != "if-missing" or steps[1].get("split") is False:
        raise Declined("its Metaspace does not mark and split every word")
    replacements = _character_map(flattened(spec.get("normalizer"), "normalizers"))

    try:
        spelt = json.loads(data or json.dumps(spec), parse_float=_score, parse_int=_score)["model"]["vocab"]
        scores = np.array([score for _, score in spelt], np.float64)
        vocab = {token: number for number, (token, _) in enumerate(spelt)}
    except (ValueError, TypeError, IndexError):
        raise Declined("its vocabulary is malformed") from None
    if set(map(type, vocab)) != {str} or not np.isfinite(scores).all() or len(scores) >= NO_ID:
        raise Declined("its vocabulary is malformed")
    if len(vocab) < len(scores):
        raise Declined("its vocabulary lists a token twice")
    if type(model.get("unk_id")) is not int or not 0 <= model["unk_id"] < len(scores):
        raise Declined("its model has no unk_id")
    options = Unigram(bool(model.get("byte_fallback")), replacements)
    return WordModel(*_packed(vocab), scores, model["unk_id"], options), vocab


def _score(number: str) -> float:
    """As the reference's JSON parser reads it. That rounds twice, and the last bit decides between paths."""
    digits, _, exponent = number.lower().partition("e")
    whole, _, fraction = digits.partition(".")
    significand, shift = int(whole + fraction), int(exponent or 0) - len(fraction)
    if abs(significand) >> 64 or abs(shift) >= len(_POWERS_OF_TEN):
        raise Declined(f"it has a number with too many digits ({number[:40]})")
    return significand * _POWERS_OF_TEN[shift] if shift >= 0 else significand / _POWERS_OF_TEN[-shift]


def _character_map(steps: list[Step]) -> list[tuple[str, str]]:
    if not steps:
        return []
    if [step.get("type") for step in steps] != ["Precompiled"]:
        raise Declined(f"its normalizer ({step_names(steps)}) is not one that the kernel has for Unigram")
    check_keys(steps[0], {"type", "precompiled_charsmap"}, "normalizer")
    try:
        found = character_map.replacements(steps[0]["precompiled_charsmap"])
    except (ValueError, TypeError, LookupError):
        raise Declined("its character map is malformed") from None
    if not character_map.keeps_words_apart(found):
        raise Declined("its character map may join words")
    return list(found.items())


def _packed(vocab: dict[str, int]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    try:
        texts = list(map(str.encode, vocab))
    except UnicodeEncodeError:
        raise Declined("its vocabulary is malformed") from None
    return np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)], dtype=np.int64)
