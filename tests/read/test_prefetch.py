from itertools import islice

from support import fails

import tokbin
from tokbin import Loader
from tokbin.errors import Code


def test_it_reads_ahead_by_no_more_than_prefetch_bytes(own_corpus):
    source = tokbin.read_source(own_corpus / "web", mmap=False)
    batches = iter(Loader(source, 32, 1, total_steps=600, prefetch_bytes=10_000))
    list(islice(batches, 300))
    for path in own_corpus.glob("web/*/*.bin"):  # from now on, a batch that is not all zeros was read before
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    assert 0 < sum(batch.tokens.nbytes for batch in batches if batch.tokens.any()) <= 10_000


def test_damage_is_reported_at_its_own_step(own_corpus):
    source = tokbin.read_source(own_corpus / "web", mmap=False)
    lost = max(own_corpus.glob("web/*/*.bin"))
    n_tokens_before = len(source) - lost.stat().st_size // 2
    lost.unlink()
    loader = Loader(source, 32, 1, shuffle=False)
    with fails(tokbin.IntegrityError, Code.DAMAGED_FILE, lost):
        list(loader)
    assert loader.step == (n_tokens_before - 1) // 32
