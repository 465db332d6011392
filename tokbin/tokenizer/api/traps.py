"""What about a tokenizer tends to surprise the people who train with it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from tokbin.errors import Code, Issue
from tokbin.tokenizer import special
from tokbin.tokenizer.probe import probe_texts
from tokbin.tokenizer.tokenizer import Tokenizer


def traps(tokenizer: Tokenizer, texts: list[str]) -> list[Issue]:
    """The round trip is tried on the texts, or on a probe if there are none."""
    found = [*_of_the_file(tokenizer), *_of_a_round_trip(tokenizer, texts or probe_texts({}), bool(texts))]
    warnings = [Issue(Code.TOKENIZER_TRAP, "warning", message) for message in found]
    return [*tokenizer.issues, *special.bos_left_out(tokenizer.files), *warnings]


def _of_the_file(tokenizer: Tokenizer) -> Iterator[str]:
    spec = tokenizer.files.spec
    if tokenizer.eos_id is None:
        yield "it has no EOS that tokbin can find; a build needs --eos-token or --no-eos"
    elif tokenizer.bos_id == tokenizer.eos_id:
        yield "its BOS is its EOS, so --bos would put that token twice between documents"
    if truncation := spec.get("truncation"):
        length = truncation.get("max_length")
        yield f"its file cuts every text at {length} tokens; tokbin ignores that, but `tokenizers` obeys"
    if spec.get("padding"):
        yield "its file pads every batch; tokbin ignores that, but `tokenizers` obeys"

    ids = set(tokenizer.vocab.values())
    if unused := max(ids) + 1 - len(ids):
        first = min(set(range(len(ids) + 1)) - ids)
        rows = f"an embedding needs {max(ids) + 1:,} rows, not {len(ids):,}"
        yield f"{unused:,} id(s) have no token, from {first:,} on; {rows}"
    for entry in spec.get("added_tokens") or ():
        if (given := tokenizer.vocab.get(entry["content"], entry["id"])) != entry["id"]:
            yield f"{entry['content']!r} has the id {given:,}, though its file says {entry['id']:,}"
            break


def _of_a_round_trip(tokenizer: Tokenizer, texts: list[str], are_yours: bool) -> Iterator[str]:
    decoded = [tokenizer.decode(encoding.ids) for encoding in tokenizer.encode_batch(texts)]
    if changed := [(text, back) for text, back in zip(texts, decoded, strict=True) if text != back]:
        first = next(at for at, (one, other) in enumerate(zip_longest(*changed[0])) if one != other)
        before, after = (text[max(first - 5, 0) : first + 20] for text in changed[0])
        share = f"{len(changed):,} of {len(texts):,} {'sampled documents' if are_yours else 'probe texts'}"
        yield f"decoding does not give back {share}: {before!r} becomes {after!r}"
