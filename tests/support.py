"""Helpers that tests of several packages share."""

import bz2
import gzip
import hashlib
import json
import lzma
import random
import socket
import sys
import time
import zlib
from functools import cache
from pathlib import Path

import pytest

import tokbin
from tokbin.format.meta import read_meta
from tokbin.storage import locate

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROOT = Path(__file__).parent.parent
OLD = ROOT / "tests/data/tokbin-0.1"  # what that release wrote
TOKBIN = [sys.executable, "-m", "tokbin"]
WORDS = "the of and token shard river isn't we'll 1984 3.14 naïve Привет 雨の日 🙂 <|endoftext|>".split()
WORDS += [*'{}\\",\n\t\u2028\x85\0', "\n\n", "  ", "\r\n"]
COMPRESSORS = {
    ".gz": lambda data: gzip.compress(data, mtime=0),
    ".zst": zstd.compress,
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
}


def make_texts(count, seed=0, longest=60):
    rng = random.Random(seed)
    return [f"{n} " + " ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for n in range(count)]


def write_bytes(path, data):
    """Compressed as the name says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # writing over a file makes ext4 flush it, which takes ten times as long
    compress = COMPRESSORS.get(path.suffix.lower(), bytes)
    path.write_bytes(compress(data))
    return path


def write_jsonl(path, texts):
    lines = (
        json.dumps({"id": n, "text": text}, ensure_ascii=n % 2 == 0) + "\n" for n, text in enumerate(texts)
    )
    return write_bytes(path, "".join(lines).encode())


def upload(folder, address):
    for path in filter(Path.is_file, folder.rglob("*")):
        (locate(address) / str(path.relative_to(folder))).write(path.read_bytes())
    return address


def stored_files(folder):
    """Each file's bytes by its path, on any storage."""
    root = locate(folder)
    return {name: (root / name).read() for name in sorted(entry.name for entry in root.walk())}


def versions(folder):
    """These stay the same unless a file is written."""
    return {entry.name: entry.version for entry in locate(folder).walk()}


def flip_a_bit(path, seed=0):
    data, rng = bytearray(path.read_bytes()), random.Random(seed)
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


@cache
def oracle(path):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # 1.x
        return tokenizer.compile()
    tokenizer.encode_special_tokens = True
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def expected_ids(path, texts, eos="<|endoftext|>"):
    end = [oracle(path).token_to_id(eos)] if eos else []
    options = {"add_special_tokens": False}
    if not hasattr(oracle(path), "no_padding"):  # 1.x
        options |= {"encode_special_tokens": True, "padding": None, "truncation": None}
    return [encoding.ids + end for encoding in oracle(path).encode_batch(texts, **options)]


def documents(path, split="train"):
    source = tokbin.read_source(path, split)
    return [source.doc(i).tolist() for i in range(source.n_docs)]


def shard_hashes(path):
    """Of each published shard file and manifest, computed from the stored bytes."""
    source = locate(path)
    folders = [source / build.name for build in read_meta(source).builds]
    return {
        entry.name: hashlib.sha256((folder / entry.name).read()).hexdigest()
        for folder in folders
        for entry in folder.walk(depth=1)
        if entry.name not in ("plan.json", "heartbeat.json", "last-run.json")
    }


def fails(kind, code, *fragments):
    """Like pytest.raises, for an error with this code whose text holds each fragment."""

    def check(error):
        return error.code == code and all(str(fragment) in str(error) for fragment in fragments)

    return pytest.raises(kind, check=check)


class Stop(Exception):
    pass


def stop_partway(*arguments, share=0.5, **options):
    """Runs a build on one worker until about that share of its input is read."""

    def observer(event):
        if isinstance(event, tokbin.Progress) and event.done_bytes > share * event.total_bytes:
            raise Stop

    with pytest.raises(Stop):
        tokbin.build(*arguments, workers=1, observer=observer, **options)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return result


def parted(texts, fraction):
    """Into train and valid, by the holdout's rule."""
    valid = [text for text in texts if zlib.crc32(text.encode()) < fraction * 2**32]
    return [text for text in texts if text not in valid], valid


def both_splits(path):
    return documents(path), documents(path, "valid")
