"""What a build tells its caller, while it runs and when it is done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tokbin.errors import Issue
from tokbin.format.manifest import EMPTY, Manifest
from tokbin.format.plan import Plan
from tokbin.progress import Reporter
from tokbin.storage import Location


@dataclass(frozen=True)
class WriteStats:
    """n_input = n_docs + n_empty + n_skipped."""

    n_input: int
    n_docs: int
    n_empty: int
    n_skipped: int
    n_items: int  # tokens, BOS and EOS included
    n_shards: int
    n_text_bytes: int
    skipped_by_reason: dict[str, int]
    counted: dict[str, int]  # what else was noticed in the documents, such as lone surrogates

    @classmethod
    def of(cls, manifests: Iterable[Manifest]) -> WriteStats:
        manifests = list(manifests)
        splits = [split for manifest in manifests for split in manifest.splits.values()]
        skipped: Counter[str] = Counter()
        for manifest in manifests:
            skipped.update(manifest.skipped)
        n_docs, n_empty = sum(split.documents for split in splits), skipped.pop(EMPTY, 0)
        return cls(
            n_input=n_docs + n_empty + skipped.total(),
            n_docs=n_docs,
            n_empty=n_empty,
            n_skipped=skipped.total(),
            n_items=sum(split.tokens for split in splits),
            n_shards=len(splits),
            n_text_bytes=sum(split.text_bytes for split in splits),
            skipped_by_reason=dict(skipped),
            counted=dict(sum((Counter(manifest.counted) for manifest in manifests), Counter[str]())),
        )


@dataclass(frozen=True)
class WriteResult:
    path: Path | str
    split: str
    status: Literal["complete", "complete_with_issues"]
    changed: bool  # False where the source was already as asked
    stats: WriteStats
    issues: tuple[Issue, ...]
    build: str
    engine: str
    executor: str | None = None
    seconds: float = 0.0
    work_seconds: float = 0.0  # on the units and on publishing, so without starting or stopping workers
    peak_worker_bytes: int = 0
    appended: bool = False  # to earlier builds, which `stats` do not count

    @classmethod
    def of(
        cls, source: Location, plan: Plan, stats: WriteStats, reporter: Reporter, **run: Any
    ) -> WriteResult:
        return cls(
            path=source.public,
            split=plan.settings.split,
            status="complete_with_issues" if reporter.warnings else "complete",
            stats=stats,
            issues=tuple(reporter.issues),
            build=plan.name,
            engine=str(plan.engine),
            appended=plan.appends and any(plan.base.values()),
            **run,
        )
