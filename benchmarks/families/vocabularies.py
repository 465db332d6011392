"""The vocabularies in Meta's and Mistral's packages, as lists of tokens, and the merges that they imply."""

import json
from base64 import b64decode
from collections.abc import Iterator, Mapping
from importlib.metadata import distribution
from itertools import pairwise

Merges = list[tuple[str, str]]

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = {byte: 0x100 + n for n, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}


def _read(package: str, path: str) -> bytes:
    with open(str(distribution(package).locate_file(path)), "rb") as file:
        return file.read()


def llama(version: int) -> list[bytes]:
    lines = _read("llama-models", f"llama_models/llama{version}/tokenizer.model").splitlines()
    return [b64decode(line.split()[0]) for line in lines]


def tekken() -> list[bytes]:
    """Without the 1,000 special tokens that come first."""
    file = json.loads(_read("mistral-common", "mistral_common/data/tekken_240718.json"))
    size = file["config"]["default_vocab_size"] - file["config"]["default_num_special_tokens"]
    return [b64decode(token["token_bytes"]) for token in file["vocab"][:size]]


def mistral() -> dict[str, float]:
    """Each piece, in the order of the ids, with its rank: merges of a lower rank come first."""
    from sentencepiece import SentencePieceProcessor

    proto = _read("mistral-common", "mistral_common/data/tokenizer.model.v1")
    model = SentencePieceProcessor(model_proto=proto)
    return {model.id_to_piece(n): -model.get_score(n) for n in range(len(model))}


def spell(token: bytes) -> str:
    """In the alphabet of the ByteLevel step, which has a visible character for every byte."""
    return token.decode("latin-1").translate(_HIDDEN)


def as_pieces(tokens: list[bytes]) -> list[str]:
    """The tokens that SentencePiece might learn (whole characters, single digits), then the alphabet."""
    texts = (token.decode(errors="replace").replace(" ", "▁") for token in tokens)
    kept = [text for text in texts if not set(text) & set("\ufffd\r\n\t") and not text.isdigit()]
    alphabet = dict.fromkeys("".join([*kept, "0123456789\r"]))
    return [*dict.fromkeys(text for text in kept if len(text) > 1), *alphabet]


def all_merges(ranks: Mapping[str, float]) -> Merges:
    """Every way to make each token out of two others, which is what a converted file lists."""
    halves = ((token[:cut], token[cut:]) for token in ranks for cut in range(1, len(token)))
    ids = {token: number for number, token in enumerate(ranks)}
    found = [(ranks[a + b], ids[a + b], ids[a], ids[b], a, b) for a, b in halves if a in ids and b in ids]
    return [(left, right) for *_, left, right in sorted(found)]


def trained_merges(ranks: Mapping[str, float]) -> Iterator[tuple[str, str]]:
    """The one merge that finishes each token, which is what a trained file lists."""
    for token in ranks:
        parts = list(token)
        while len(parts) > 2:
            known = [(ranks[a + b], at) for at, (a, b) in enumerate(pairwise(parts)) if a + b in ranks]
            if not known:
                break
            _, at = min(known)
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        if len(parts) == 2:
            yield parts[0], parts[1]
