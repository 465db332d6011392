"""Decides whether the kernel gives exactly the reference's ids for a tokenizer.json."""

from typing import Any

from tokbin.native.pipeline import Pipeline
from tokbin.tokenizer.recognition import model, steps
from tokbin.tokenizer.recognition.added import added_tokens
from tokbin.tokenizer.recognition.declined import Declined, check_keys

__all__ = ["Declined", "Pipeline", "recognise"]

_PARTS = {"model", "normalizer", "pre_tokenizer", "added_tokens"}
# These shape decoding, offsets or templates, or are turned off by the promise of exactness.
_PARTS_WITHOUT_EFFECT = {"version", "truncation", "padding", "post_processor", "decoder"}


def recognise(spec: dict[str, Any], *, parse_special: bool) -> Pipeline:
    """The kernel's form of a parsed tokenizer.json. Raises Declined unless it is sure to be exact."""
    check_keys(spec, _PARTS | _PARTS_WITHOUT_EFFECT, "file")
    model.check_model(spec.get("model"))
    normalizer = steps.normalizer_of(steps.flattened(spec.get("normalizer"), "normalizers"))
    splitting = steps.flattened(spec.get("pre_tokenizer"), "pretokenizers")
    family, pre_tokenizer = steps.pre_tokenizer_of(splitting, normalizer)
    raw, normalized = added_tokens(
        spec.get("added_tokens", []), spec["model"]["vocab"], normalizer, parse_special=parse_special
    )
    if family == "sentencepiece":
        tables = model.character_model(spec["model"], splits_at_spaces=steps.splits_at_spaces(splitting))
    else:
        tables = model.byte_level_model(spec["model"])
    return Pipeline(tables, family, normalizer._replace(added=raw), pre_tokenizer._replace(added=normalized))
