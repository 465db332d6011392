"""Choosing the pad token. A trainer that masks padding by id never learns to stop if the pad is its EOS."""

import re

from tokbin.errors import Code, Issue
from tokbin.tokenizer import special
from tokbin.tokenizer.files import TokenizerFiles

# Among the special tokens, which plain text does not give. The best come first.
_RESERVED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"^[\W▁]*pad(ding|_token)?[\W▁]*$",
        r"(?<![a-z])pad(?![a-z])(?<!image_pad)(?<!video_pad)(?<!audio_pad)(?<!vision_pad)",
        r"reserved|unused|place.?holder|dummy|(extra|special|control)_\d",
    )
]


def choose(files: TokenizerFiles, ids: dict[str, int], eos_id: int | None) -> tuple[int | None, Issue]:
    # A chat model's EOS ends a turn, and is as bad a pad as the end of a text.
    ends = {eos_id, *(ids[token] for token, _ in _named("eos", files, ids))}
    token, origin = next(iter(_named("pad", files, ids)), (None, ""))
    if token is not None and ids[token] not in ends:
        return ids[token], Issue(Code.PAD_CHOSEN, "info", f"PAD is {token!r} (id {ids[token]}), by {origin}")

    trouble = "no pad token is named" if token is None else f"{origin} pads with the EOS {token!r}"
    free = [each for each in files.special_tokens if each in ids and ids[each] not in ends]
    if reserved := next((each for pattern in _RESERVED for each in free if pattern.search(each)), None):
        message = f"PAD is the reserved token {reserved!r} (id {ids[reserved]}), since {trouble}"
        return ids[reserved], Issue(Code.PAD_REPLACED, "info", message)
    trouble += ", and the vocabulary has no reserved one"
    if token is None:
        return None, Issue(Code.NO_PAD, "info", f"{trouble}; to pad, pass pad_id")
    message = (
        f"{trouble}; mask padding by the attention mask and not by id, or the model will not learn to stop"
    )
    return ids[token], Issue(Code.NO_PAD, "warning", message)


def _named(role: str, files: TokenizerFiles, ids: dict[str, int]) -> list[tuple[str, str]]:
    named = list(special.configured(role, files, ids))
    if role == "pad" and isinstance(padding := files.spec.get("padding"), dict):
        # enable_padding() writes "[PAD]" and the id 0 by default, whatever the vocabulary holds.
        named.append((padding.get("pad_token", ""), "the padding in tokenizer.json"))
    return [(token, origin) for token, origin in named if isinstance(token, str) and token in ids]
