"""The shards of one split, numbered across its builds."""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate, compress

import numpy as np

from tokbin.format import names, records
from tokbin.format.meta import PublishedBuild
from tokbin.storage import Location


class Shards:
    def __init__(self, source: Location, split: str, builds: list[PublishedBuild]) -> None:
        self.source, self.split, self.builds = source, split, builds
        self._firsts = [0, *accumulate(len(build.shards) for build in builds)]
        self.tokens = np.concatenate([np.array(build.splits[split].tokens, np.int64) for build in builds])
        self.documents = np.concatenate(
            [np.array(build.splits[split].documents, np.int64) for build in builds]
        )

    @cached_property
    def fingerprint(self) -> str:
        """Follows the content, wherever it is stored."""
        hashes = (
            compress(build.manifest_sha256, build.splits[self.split].documents) for build in self.builds
        )
        return records.sha256("".join([self.split, *map("".join, hashes)]).encode())[:16]

    def find(self, shard: int) -> tuple[PublishedBuild, int]:
        number = bisect_right(self._firsts, shard) - 1
        return self.builds[number], shard - self._firsts[number]

    def path(self, kind: str, shard: int) -> Location:
        build, index = self.find(shard)
        return self.source / build.name / names.split_file(self.split, build.shards[index], kind)
