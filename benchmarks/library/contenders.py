"""The exact calls made to each library. Runs in that library's venv, and prints its figures as JSON."""

import json
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

EVERY = 12  # the slow libraries get one document in so many, and ids are compared on those


class Calls(NamedTuple):
    encode_batch: Callable[[list[str]], list[Any]]
    count_tokens: Callable[[list[str]], list[int]]
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    ids_of: Callable[[Any], list[int]] = lambda encoding: encoding.ids
    flat: tuple[Callable[..., Any], Callable[..., Any]] | None = None  # to encode and to decode in buffers


def tokbin() -> Callable[[str], Calls]:
    from tokbin import Tokenizer

    def load(path: str) -> Calls:
        tokenizer = Tokenizer.load(path, parse_special=True)  # as the others do
        return Calls(
            tokenizer.encode_batch,
            tokenizer.count_tokens,
            lambda text: tokenizer.encode(text).ids,
            tokenizer.decode,
            flat=(tokenizer.encode_flat, tokenizer.decode_flat),
        )

    return load


def tokie() -> Callable[[str], Calls]:
    from tokie import Tokenizer

    def load(path: str) -> Calls:
        tokenizer = Tokenizer.from_json(path)
        return Calls(
            lambda texts: tokenizer.encode_batch(texts, add_special_tokens=False),
            tokenizer.count_tokens_batch,
            lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
            tokenizer.decode,
        )

    return load


def tinybpe() -> Callable[[str], Calls]:
    """It has no call for a batch. Only for GPT-2, whose merge k makes the id 256 + k."""
    from tinybpe import Tokenizer

    def load(path: str) -> Calls:
        model = json.loads(Path(path).read_bytes())["model"]
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
        by_id = visible + [byte for byte in range(256) if byte not in visible]
        tokenizer = Tokenizer(
            [(model["vocab"][left], model["vocab"][right]) for left, right in pairs],
            bytes_maps=list(map(by_id.index, range(256))),
            pat_str=r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
        )
        return Calls(
            lambda texts: list(map(tokenizer.encode, texts)),
            lambda texts: [len(tokenizer.encode(text)) for text in texts],
            tokenizer.encode,
            tokenizer.decode,
            lambda ids: ids,
        )

    return load


def tokenizers() -> Callable[[str], Calls]:
    from tokenizers import Tokenizer

    def load(path: str) -> Calls:
        tokenizer = Tokenizer.from_file(path)

        def encode_batch(texts: list[str]) -> list[Any]:
            return tokenizer.encode_batch_fast(texts, add_special_tokens=False)

        return Calls(
            encode_batch,
            lambda texts: list(map(len, encode_batch(texts))),
            lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
            tokenizer.decode,
        )

    return load


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    _kept = call()  # freeing it is not timed
    return time.perf_counter() - started


def encoding(load: Callable[[str], Calls], path: str, corpus: str, step: int) -> dict[str, Any]:
    with open(corpus, "rb") as lines:
        everything = [json.loads(line)["text"] for line in lines]
    texts = everything[::step]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    tasks: dict[str, Callable[[Calls], object]] = {
        "encode_batch": lambda calls: calls.encode_batch(texts),
        "and ids as lists": lambda calls: list(map(calls.ids_of, calls.encode_batch(texts))),
        "count_tokens": lambda calls: calls.count_tokens(texts),
    }
    rates = {}
    for name, task in tasks.items():
        calls = load(path)  # anew, so that no cache has seen the text
        calls.encode("a")
        rates[name] = megabytes / seconds(lambda: task(calls))  # noqa: B023
    short = [text[at : at + 40] for text in texts[:500] for at in range(0, min(len(text), 400), 40)]
    checked = map(calls.ids_of, calls.encode_batch(everything[::EVERY]))
    # Before there are millions of ids in lists, which the garbage collector would walk.
    microseconds = seconds(lambda: list(map(calls.encode, short))) / len(short) * 1e6
    rows = list(map(calls.ids_of, calls.encode_batch(texts)))
    calls.decode(rows[0])  # tables are made on first use
    rates["decode"] = megabytes / seconds(lambda: list(map(calls.decode, rows)))
    decoded = list(map(calls.decode, rows))
    if calls.flat:
        encode_flat, decode_flat = calls.flat
        flat = encode_flat(texts)
        rates["decode_flat"] = megabytes / seconds(lambda: decode_flat(*flat))
        assert decode_flat(*flat)[0].tobytes() == "".join(decoded).encode()
    return {
        "texts_changed": sum(one != other for one, other in zip(texts, decoded, strict=True)),
        "rates": rates,
        "microseconds": microseconds,
        "checksums": [zlib.crc32(repr(ids).encode()) for ids in checked],
    }


if __name__ == "__main__":
    library, path, *text = sys.argv[1:]
    load = {each.__name__: each for each in (tokbin, tokie, tinybpe, tokenizers)}[library]()
    if text:
        print(json.dumps(encoding(load, path, text[0], int(text[1]))))
    else:
        print(seconds(lambda: (calls := load(path), calls.encode("Hello, world"))))
