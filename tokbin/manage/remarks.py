"""What someone about to rent GPUs should be told about their data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tokbin.errors import Code, Issue

if TYPE_CHECKING:
    from tokbin.manage.inspect import CorpusInfo, SourceInfo, SplitInfo

USUAL_BYTES_PER_TOKEN = (1.8, 8.0)
SHORT_BITS, HUGE_BITS = 4, 20  # documents under 16 tokens, and of a million or more
MANY_EPOCHS = 4


def on_source(info: SourceInfo) -> list[Issue]:
    remarks = [
        f"{info.name}: its {split.name} split {text}" for split in info.splits for text in _on_split(split)
    ]
    if info.vocabulary and info.vocabulary.eos_id is None and info.vocabulary.bos_id is None:
        remarks.append(f"{info.name}: neither EOS nor BOS parts its documents")
    n_records = info.n_docs + info.n_skipped + info.n_empty
    if info.n_skipped > n_records / 1000 or info.n_empty > n_records / 20:
        remarks.append(
            f"{info.name}: {info.n_skipped + info.n_empty:,} of {n_records:,} records were skipped or empty"
        )
    if info.n_unused_builds:
        remarks.append(
            f"{info.name}: {info.n_unused_builds} unused build(s) take space; `tokbin clean` removes them"
        )
    return [Issue(Code.SUSPECT, "info", remark) for remark in remarks]


def _on_split(split: SplitInfo) -> Iterator[str]:
    if not split.n_docs:
        yield "is empty"
    low, high = USUAL_BYTES_PER_TOKEN
    if split.bytes_per_token and not low <= split.bytes_per_token <= high:
        yield f"has {split.bytes_per_token:.1f} bytes a token; the tokenizer may not suit the text"
    lengths = split.lengths or []
    if sum(lengths[: SHORT_BITS + 1]) > split.n_docs / 2:
        yield "has mostly documents of under 16 tokens; the field may hold titles or single lines"
    if huge := sum(lengths[HUGE_BITS + 1 :]):
        yield f"has {huge:,} document(s) of over a million tokens"


def on_corpus(info: CorpusInfo) -> list[Issue]:
    if not info.mix:
        return []
    sources = {source.name: source for source in info.sources}
    sizes = {name: source.n_train_items for name, source in sources.items() if source.state == "complete"}
    warnings = [
        f"mix.json names {name!r}, which has no finished train split"
        for name in info.mix
        if not sizes.get(name)
    ]
    mixed = [name for name in info.mix if sizes.get(name)]
    for name in mixed[1:]:
        first, other = sources[mixed[0]].vocabulary, sources[name].vocabulary
        if first and other and (changes := first.differences(other, of_storage=False)):
            warnings.append(f"{name!r} cannot be mixed with {mixed[0]!r}: {'; '.join(changes)}")

    remarks = [f"{name!r} is not in the mix" for name in sizes if name not in info.mix]
    total = sum(sizes[name] for name in mixed)
    for name in mixed:
        if (epochs := info.mix[name] * total / sizes[name]) > MANY_EPOCHS:
            remarks.append(
                f"training on {total:,} tokens, the size of the mix, repeats {name!r} {epochs:.1f} times"
            )
    return [Issue(Code.SUSPECT, "warning", text) for text in warnings] + [
        Issue(Code.SUSPECT, "info", text) for text in remarks
    ]
