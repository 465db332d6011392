"""What the tests of training share."""

from collections import Counter
from pathlib import Path

from tokbin import StorageError
from tokbin.errors import Code
from tokbin.storage import locate
from tokbin.vocab.checkpoint import parse_counts

N = 330
FLAKY = StorageError(Code.STORAGE_FAILED, "cannot use it", "the store answered 500", "try again")


def files(folder):
    return {entry.name: (locate(folder) / entry.name).read() for entry in locate(folder).walk()}


def stored_counts(checkpoint):
    total = Counter()
    for path in Path(checkpoint).glob("*/*.counts"):
        pieces, counts = parse_counts(path.read_bytes())
        total.update({pieces.at(index).decode(): int(count) for index, count in enumerate(counts)})
    return total
