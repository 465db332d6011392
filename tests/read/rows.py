"""A loader's rows, as sources and starts."""

from collections import defaultdict


def rows_of(batches):
    return [
        (name, int(start))
        for batch in batches
        for name, start in zip(batch.sources, batch.starts, strict=True)
    ]


def by_source(rows):
    starts = defaultdict(list)
    for name, start in rows:
        starts[name].append(start)
    return starts
