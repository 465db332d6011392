"""What choosing and counting special tokens needs of a tokenizer.json. A compiled file holds it ready."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tokbin.errors import Code, Issue
from tokbin.tokenizer.files import TokenizerFiles
from tokbin.tokenizer.recognition.pipeline import IN_UTF8, byte_alphabet


@dataclass(frozen=True)
class Summary:
    ids: dict[str, int]
    special_tokens: list[str]
    template_bos: str | None  # what the post-processor puts before a text
    unknown_id: int | None
    unreachable_ids: list[int]  # no plain text gives these; known only of plain BPE
    dropped_bytes: list[int] | None  # None where it drops whole characters

    @classmethod
    def of(cls, files: TokenizerFiles, ids: dict[str, int]) -> Summary:
        model = files.spec["model"]
        unknown_token = model.get("unk_token")
        unknown = ids.get(unknown_token) if isinstance(unknown_token, str) else model.get("unk_id")
        unknown = unknown if isinstance(unknown, int) else None
        unreachable: set[int] = set()
        dropped: list[int] | None = []  # the other kinds of model give the unknown token or fail
        if _is_bpe(model):
            missing = _missing_bytes(files)
            dropped = missing if unknown_token is None else []
            if not (model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")):
                unreachable = set(ids.values()).difference(_reached_by_merging(files.spec, ids))
                unreachable -= set() if missing == [] else {unknown}
        return cls(ids, files.special_tokens, _template_bos(files), unknown, sorted(unreachable), dropped)

    @property
    def specials(self) -> dict[int, str]:
        return {self.ids[token]: token for token in self.special_tokens if token in self.ids}

    def dropped_text(self) -> list[Issue]:
        if self.dropped_bytes == []:
            return []
        what = "characters outside its vocabulary"
        if missing := self.dropped_bytes:
            listed = " ".join(f"{byte:02X}" for byte in missing[:16]) + (" ..." if missing[16:] else "")
            what = f"the {len(missing)} byte value(s) that it has no token for (hex {listed})"
        return [Issue(Code.TEXT_DROPPED, "info", f"the tokenizer has no unknown token, so it drops {what}")]


def _is_bpe(model: dict[str, Any]) -> bool:
    is_whole = isinstance(model.get("vocab"), dict) and isinstance(model.get("merges"), list)
    return is_whole and model.get("type", "BPE") == "BPE"


def _missing_bytes(files: TokenizerFiles) -> list[int] | None:
    """None for a vocabulary of characters, which cannot hold them all."""
    model, alphabet = files.spec["model"], byte_alphabet()
    vocab = model["vocab"]
    if model.get("byte_level") or any(  # the first is how `tokenizers` 1.x says it
        step.get("type") == "ByteLevel" for step in files.steps("normalizer") + files.steps("pre_tokenizer")
    ):
        return [byte for byte in IN_UTF8 if alphabet[byte] not in vocab]
    if model.get("byte_fallback"):
        return [b for b in IN_UTF8 if f"<0x{b:02X}>" not in vocab and (b >= 0x80 or chr(b) not in vocab)]
    return None


def _reached_by_merging(spec: dict[str, Any], ids: dict[str, int]) -> list[int]:
    """The ids that some text might give. Being in the vocabulary is not enough: a merge must lead there."""
    model = spec["model"]
    ordinary = (entry["content"] for entry in spec.get("added_tokens") or () if not entry.get("special"))
    reached = [ids[token] for token in ordinary if token in ids]
    if model.get("ignore_merges"):
        return [*reached, *model["vocab"].values()]
    made = {pair.replace(" ", "") if isinstance(pair, str) else "".join(pair) for pair in model["merges"]}
    made.update(f"<0x{byte:02X}>" for byte in range(256))
    return reached + [number for token, number in model["vocab"].items() if token in made or len(token) == 1]


def _template_bos(files: TokenizerFiles) -> str | None:
    for step in files.steps("post_processor"):
        match step:
            case {"cls": [str(token), _]}:  # BertProcessing and RobertaProcessing
                return token
            case {"single": [{"SpecialToken": {"id": str(name)}}, *_], "special_tokens": dict(known)}:
                match known.get(name):
                    case {"tokens": [str(token), *_]}:
                        return token
    return None
