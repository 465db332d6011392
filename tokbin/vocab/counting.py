"""Counting a unit's pieces, as a job for a build's workers.

A unit gives one shard: its counts and a manifest. A second attempt writes the same file under the same
name, so that no unit can be counted twice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

from tokbin import native
from tokbin.format import names
from tokbin.format.manifest import EMPTY, Cursor, Manifest, Skip, SplitCounts
from tokbin.format.plan import EngineVersion, StoredFile
from tokbin.native.pipeline import Family
from tokbin.native.training import PieceCounter
from tokbin.vocab import counts_file
from tokbin.vocab.plan import is_sampled
from tokbin.write import faults
from tokbin.write.execution import Execution
from tokbin.write.reading import ReadingJob
from tokbin.write.result import WriteStats
from tokbin.write.schedule import FaultLimitPassed, Schedule
from tokbin.write.shard_writer import write_manifest
from tokbin.write.task import Report, Task


@dataclass(frozen=True)
class CountJob(ReadingJob):
    family: Family
    share: float

    @property
    def engine(self) -> EngineVersion | None:
        return EngineVersion("native", native.KERNEL_VERSION) if native.AVAILABLE else None

    def worker(self, *, one_cpu: bool) -> CountJob:
        return self  # nothing is kept from unit to unit

    def run(self, task: Task) -> Generator[Report, None, None]:
        counter, progress, stop = PieceCounter(self.family), Report(), task.start
        n_documents = n_text_bytes = 0
        skipped: Counter[str] = Counter()
        counted: Counter[str] = Counter()
        with closing(self.batches_ahead(task)) as batches:
            for file, batch, bytes_read in batches:
                texts = batch.texts
                if self.share < 1:
                    texts = texts.where(is_sampled(task.unit, file, batch.places, self.share))
                counter.add(texts)
                n_documents, n_text_bytes = n_documents + len(batch.texts), n_text_bytes + len(texts.joined)
                skipped.update(record.reason for record in batch.dropped)
                counted += Counter({kind: int(each.sum()) for kind, each in batch.counts.items()})
                found = (Skip(file, *record) for record in batch.dropped if record.reason != EMPTY)
                stop, progress = (
                    Cursor(file, batch.end),
                    Report(
                        bytes_read,
                        n_records=n_documents + skipped.total(),
                        n_faults=skipped.total() - skipped[EMPTY],
                        first_fault=progress.first_fault or next(found, None),
                    ),
                )
                yield progress
        data = counts_file.dump(*counter.counts())
        del counter
        yield replace(progress, bytes_read=task.unit.size, is_encoded=True)

        shard = names.shard_name(task.number, 0)
        (self.build / counts_file.name_of(shard)).write(data)
        manifest = Manifest(
            shard=shard,
            start=task.start,
            stop=stop,
            last=True,
            splits={self.settings.split: SplitCounts(0, n_documents, n_text_bytes, [], task.start)},
            skipped=dict(sorted(skipped.items())),
            first_fault=progress.first_fault,
            files={counts_file.name_of(shard): StoredFile.of(data)},
            counted=dict(sorted(counted.items())),
        )
        yield Report(task.unit.size, write_manifest(self.build, manifest))


def count(
    job: CountJob, schedule: Schedule, execution: Execution, max_skipped: float
) -> tuple[WriteStats, str | None]:
    """Runs the units that are left, and judges the records of all. Also says what they ran on, if any did."""
    try:
        ran_on = execution.run(job, schedule, job.build) if schedule.n_left else None
    except FaultLimitPassed:
        raise faults.too_many(job, schedule, max_skipped) from None
    return faults.judge(job, schedule, max_skipped), ran_on
