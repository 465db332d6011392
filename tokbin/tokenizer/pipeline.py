"""Decides whether the kernel gives exactly the reference's ids for a tokenizer.json."""

from dataclasses import replace
from typing import Any

from tokbin.native.pipeline import Pipeline
from tokbin.tokenizer import pruned
from tokbin.tokenizer.files import is_of_tokenizers_1
from tokbin.tokenizer.recognition import model, steps
from tokbin.tokenizer.recognition.added import added_tokens
from tokbin.tokenizer.recognition.declined import Declined, check_keys

__all__ = ["Declined", "Pipeline", "recognise"]

_PARTS = {"model", "normalizer", "pre_tokenizer", "added_tokens"}
# These shape decoding, offsets or templates, or are turned off by the promise of exactness.
_PARTS_WITHOUT_EFFECT = {"version", "truncation", "padding", "post_processor", "decoder"}


def recognise(spec: dict[str, Any], *, parse_special: bool, fewest_tokens: bool = False) -> Pipeline:
    """The kernel's form of a parsed tokenizer.json. Raises Declined unless it is sure to be exact."""
    if is_of_tokenizers_1(spec):
        raise Declined("tokenizers 1.x saved it, and the kernel reads only the format that 0.x saves")
    if not pruned.is_pruned(spec):
        return _recognise(spec, parse_special, fewest_tokens)
    try:
        plain = pruned.unpruned(spec)
    except pruned.Malformed as reason:
        raise Declined(str(reason)) from None
    pipeline = _recognise(plain.spec, parse_special, fewest_tokens)
    return replace(pipeline, model=replace(pipeline.model, first_internal_id=plain.first_internal_id))


def _recognise(spec: dict[str, Any], parse_special: bool, fewest_tokens: bool) -> Pipeline:
    check_keys(spec, _PARTS | _PARTS_WITHOUT_EFFECT, "file")
    model.check_model(spec.get("model"))
    normalizer = steps.normalizer_of(steps.flattened(spec.get("normalizer"), "normalizers"))
    splitting = steps.flattened(spec.get("pre_tokenizer"), "pretokenizers")
    family, pre_tokenizer = steps.pre_tokenizer_of(splitting, normalizer)
    raw, normalized = added_tokens(
        spec.get("added_tokens", []), spec["model"]["vocab"], normalizer, parse_special=parse_special
    )
    if family != "sentencepiece":
        tables = model.byte_level_model(_without_added(spec) if fewest_tokens else spec["model"])
    elif fewest_tokens:
        raise Declined("its BPE is not byte-level")
    else:
        tables = model.character_model(spec["model"], splits_at_spaces=steps.splits_at_spaces(splitting))
    tables = replace(tables, takes_fewest=fewest_tokens)
    return Pipeline(tables, family, normalizer._replace(added=raw), pre_tokenizer._replace(added=normalized))


def _without_added(spec: dict[str, Any]) -> dict[str, Any]:
    """The fewest-tokens encoder needs no merges, and must not spell text with an added token."""
    added = {entry["content"] for entry in spec.get("added_tokens", []) if len(entry["content"]) > 1}
    vocab = {token: number for token, number in spec["model"]["vocab"].items() if token not in added}
    return {**spec["model"], "vocab": vocab, "merges": []}
