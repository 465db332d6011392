"""Counting the input's pieces, as a job for a build's workers.

A unit gives one shard: its counts and a manifest. A second attempt writes the same file under the same
name, so that no unit can be counted twice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokbin import native
from tokbin.errors import Code, DataError, Issue
from tokbin.format import names
from tokbin.format.manifest import EMPTY, Cursor, Manifest, Skip, SplitCounts
from tokbin.format.plan import EngineVersion, StoredFile
from tokbin.format.run_files import LastRun
from tokbin.native.pipeline import Family
from tokbin.native.strings import Strings
from tokbin.native.training import MOST_BYTES, Counts, PieceCounter
from tokbin.progress import Reporter
from tokbin.storage import locate
from tokbin.vocab import counts_file
from tokbin.vocab.checkpoint import Checkpoint
from tokbin.vocab.plan import CountPlan, is_sampled
from tokbin.write import faults
from tokbin.write.executors.execution import Execution
from tokbin.write.reading import ReadingJob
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
                stop = Cursor(file, batch.end)
                progress = Report(
                    bytes_read,
                    n_records=n_documents + skipped.total(),
                    n_faults=skipped.total() - skipped[EMPTY],
                    first_fault=progress.first_fault or next(found, None),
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


class Counted(NamedTuple):
    pieces: Strings
    counts: Counts
    n_text_bytes: int
    executor: str | None  # None where the checkpoint had all the counts


def count(
    plan: CountPlan,
    family: Family,
    stored: Checkpoint,
    run: LastRun,
    execution: Execution,
    reporter: Reporter,
) -> Counted:
    """Counts the units that the checkpoint lacks, judges the records of all, and adds up their counts."""
    folder, roots = stored.path / plan.name, list(map(locate, plan.roots))
    job = CountJob(folder, roots, plan.settings, family, plan.share, max_record=run.max_record)
    shards = stored.begin(plan)
    _announce(plan, len(shards), stored, reporter)
    if len(shards) < len(plan.units) or run.max_skipped > LastRun.read(folder).max_skipped:
        run.write(folder)
    schedule = Schedule(plan, shards, reporter, run.max_skipped)
    try:
        ran_on = execution.run(job, schedule, folder) if schedule.n_left else None
    except FaultLimitPassed:
        raise faults.too_many(job, schedule, run.max_skipped) from None
    stats = faults.judge(job, schedule, run.max_skipped)
    reporter.check_strict()

    pieces, counts = stored.total(plan, family, shards, reporter)
    if len(pieces.data) + len(pieces) > MOST_BYTES:
        what, why = f"{len(pieces):,} distinct pieces are too many", f"they hold over {MOST_BYTES:,} bytes"
        raise DataError(
            Code.TOO_MANY_PIECES, what, why, "count less of the text with --sample and --overwrite"
        )
    return Counted(pieces, counts, stats.n_text_bytes, ran_on)


def _announce(plan: CountPlan, n_counted: int, stored: Checkpoint, reporter: Reporter) -> None:
    if plan.sample:
        message = (
            f"the sample is {plan.share:.1%} of the documents in {len(plan.units):,} unit(s), which hold "
            f"{plan.n_bytes_read:,} of the input's {sum(file.size for file in plan.files):,} bytes"
        )
        reporter.note(Issue(Code.SAMPLE_TAKEN, "info", message))
    if n_counted:
        message = f"{stored.path} has the counts of {n_counted:,} of {len(plan.units):,} unit(s)"
        reporter.note(Issue(Code.RESUMED, "info", message, n_counted))
