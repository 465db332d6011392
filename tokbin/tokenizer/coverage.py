"""What text a BPE vocabulary has no token for. Such text becomes the unknown token, or else is dropped."""

from tokbin.errors import Code, Issue
from tokbin.tokenizer.loading import TokenizerFiles
from tokbin.tokenizer.recognition.model import IN_UTF8, byte_alphabet


def is_plain_bpe(files: TokenizerFiles) -> bool:
    """Whether each token is a character, a byte, or two tokens joined."""
    model = files.spec["model"]
    return _is_bpe(files) and not (model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))


def missing_bytes(files: TokenizerFiles) -> list[int] | None:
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


def dropped_text(files: TokenizerFiles) -> list[Issue]:
    """The other kinds of model give the unknown token or fail."""
    if not _is_bpe(files) or files.spec["model"].get("unk_token") is not None:
        return []
    missing = missing_bytes(files)
    if missing == []:
        return []
    what = "characters outside its vocabulary"
    if missing:
        listed = " ".join(f"{byte:02X}" for byte in missing[:16]) + (" ..." if missing[16:] else "")
        what = f"the {len(missing)} byte value(s) that it has no token for (hex {listed})"
    return [Issue(Code.TEXT_DROPPED, "info", f"the tokenizer has no unknown token, so it drops {what}")]


def _is_bpe(files: TokenizerFiles) -> bool:
    model = files.spec["model"]
    is_whole = isinstance(model.get("vocab"), dict) and isinstance(model.get("merges"), list)
    return is_whole and model.get("type", "BPE") == "BPE"
