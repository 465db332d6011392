"""A tokenizer.json's post-processor, as the order of the texts and the special ids around them."""

from typing import Any, NamedTuple

from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.files import unusable


class Slot(NamedTuple):
    content: int | list[int]  # which of the texts, or special ids
    type_id: int = 0


def slots_of(core: Core, *, is_pair: bool, with_special: bool) -> list[Slot]:
    # ByteLevel only trims offsets.
    steps = [step for step in core.post_processor if step.get("type") != "ByteLevel"]
    slots = [Slot(0), Slot(1, 1)][: 1 + is_pair] if not steps else _slots(steps[0], is_pair)
    why = None
    if slots is None or steps[1:]:
        why = "its post-processor is not one template"
    elif not with_special:
        return [slot for slot in slots if isinstance(slot.content, int)]
    elif all(max(ids, default=0) < core.vocabulary.size for ids, _ in slots if isinstance(ids, list)):
        return slots
    fix = "mend its post_processor, or encode single texts without add_special_tokens"
    raise unusable(core.vocabulary.name, why or "its template has an id outside the vocabulary", fix)


def _slots(step: dict[str, Any], is_pair: bool) -> list[Slot] | None:
    match step:
        case {"cls": [_, int(first)], "sep": [_, int(last)]}:
            is_roberta = "trim_offsets" in step  # old files name no type
            second = [Slot([last]), Slot(1), Slot([last])] if is_roberta else [Slot(1, 1), Slot([last], 1)]
            return [Slot([first]), Slot(0), Slot([last]), *second * is_pair]
        case {"single": list(single), "pair": list(pair), "special_tokens": dict(known)}:
            slots = []
            for piece in pair if is_pair else single:
                match piece:
                    case {"Sequence": {"id": name, "type_id": type_id}} if name == "A" or is_pair:
                        slots.append(Slot(int(name == "B"), type_id))
                    case {"SpecialToken": {"id": name, "type_id": type_id}} if name in known:
                        slots.append(Slot(known[name]["ids"], type_id))
                    case _:
                        return None
            return slots
    return None
