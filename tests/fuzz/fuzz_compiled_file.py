"""Damages the bytes of compiled tokenizer files for a while: `python -m tests.fuzz.fuzz_compiled_file 60`.

Plain damage must be refused. Under a checksum that was made right again, the file must be refused, or else
encode without a fault. The reader is Python, so the damage is random and not guided by coverage.
"""

import hashlib
import random
import re
import struct
import sys
import time
from pathlib import Path

from support import zstd

from tests.native.pipelines import NFC
from tests.native.test_words import unigram, word_piece
from tests.tokenizer.cases import TEXTS, as_files, behaviour, files_of, pruned
from tokbin import TokbinError, Tokenizer

FOLDER = Path("build/fuzz/compiled_file")
CHECKSUM, SIZES, SECTIONS = 12, 44, 60  # where each starts


def intact_files():
    for number, (files, options) in enumerate(
        [
            (files_of("sentencepiece"), {}),
            (pruned(normalizer=NFC), {}),
            (pruned(), {"fewest_tokens": True}),
            (as_files(word_piece()), {}),
            (as_files(unigram(n_bytes=256)), {}),
        ]
    ):
        original = Tokenizer.load(files, engine="native", **options)
        file = original.save(FOLDER / str(number), overwrite=True) / "tokenizer.tokbin"
        assert behaviour(Tokenizer.load(file)) == behaviour(original)
        yield file.read_bytes()


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        at, other, size = (
            rng.randrange(len(data) + 1),
            rng.randrange(len(data) + 1),
            rng.choice([1, 1, 4, 40]),
        )
        new = rng.choice([rng.randbytes(size), b"\xff" * size, data[other : other + size], b"9" * size, b"-"])
        data[at : at + rng.choice([len(new)] * 5 + [0, size, len(data)])] = new
    return bytes(data)


def with_wrong_number(header, rng):
    """Most other damage leaves no JSON, and so reaches nothing behind the parser."""
    found = rng.choice(list(re.finditer(rb"(?<=[ \[])\d+(?=[],}])", header)))
    number = rng.choice([-1, 0, int(found[0]) + 1, 2**16, 2**21, 2**32, 2**63, 2**64, 0.5])
    return header[: found.start()] + str(number).encode() + header[found.end() :]


def damaged_inside(data, rng):
    end = SECTIONS + struct.unpack_from("<Q", data, SIZES)[0]
    parts = [*zstd.decompress(data[SECTIONS:end]).split(b"\n", 1), data[end:]]  # header, arrays, JSON
    chosen = rng.choice([0, 0, 0, 1, 1, 1, 2])
    change = with_wrong_number if chosen == 0 and rng.random() < 0.5 else damaged
    parts[chosen] = change(parts[chosen], rng)
    tables = zstd.compress(b"\n".join(parts[:2]))
    body = struct.pack("<QQ", len(tables), len(parts[2])) + tables + parts[2]
    return data[:CHECKSUM] + hashlib.sha256(body).digest() + body


def is_refused(data):
    file = FOLDER / "last.tokbin"  # stays behind after a finding, even a crash
    file.write_bytes(data)
    try:
        tokenizer = Tokenizer.load(file)
        tokenizer.encode_flat(TEXTS)
        tokenizer.encode(TEXTS[0], add_special_tokens=True)
    except TokbinError:
        return True
    return False


def main(seconds):
    files, rng, end = list(intact_files()), random.Random(), time.monotonic() + seconds
    runs = refused = 0
    while time.monotonic() < end:
        intact = rng.choice(files)
        plain = damaged(intact, rng)
        assert is_refused(plain) == (plain != intact)
        refused += is_refused(damaged_inside(intact, rng))
        runs += 1
    print(f"{runs} files with a right checksum, of which {refused} were refused")


if __name__ == "__main__":
    main(float(sys.argv[1]))
