"""The work on one unit: read, encode, write shards. Both executors run this."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

from tokbin import native
from tokbin.errors import Code, MissingFileError, StorageError
from tokbin.format.manifest import Cursor, Skip
from tokbin.format.plan import EngineVersion
from tokbin.format.settings import Settings
from tokbin.inputs.batch import Batch
from tokbin.tokenizer import reference
from tokbin.tokenizer.loaded import Encoder, LoadedTokenizer
from tokbin.write.holdout import held_out
from tokbin.write.reading import ReadingJob
from tokbin.write.shard_files import Documents, OpenShard
from tokbin.write.shard_writer import ShardWriter
from tokbin.write.spot_check import Sampler
from tokbin.write.task import Report, Task


@dataclass(frozen=True)
class BuildJob(ReadingJob):
    recipe: LoadedTokenizer

    @property
    def engine(self) -> EngineVersion | None:
        return (
            self.recipe.engine_version
            if native.AVAILABLE or self.recipe.engine_version.name != "native"
            else None
        )

    def worker(self, *, one_cpu: bool) -> UnitWorker:
        if one_cpu:
            reference.use_one_thread()
        return UnitWorker(self)


class UnitWorker:
    def __init__(self, job: BuildJob) -> None:
        self._job = job
        self._encoder: Encoder | None = None  # kept from unit to unit, for its caches

    def run(self, task: Task) -> Generator[Report, None, None]:
        try:
            yield from self._write_unit(task)
        except MissingFileError as error:
            if not error.what.startswith(str(self._job.build)):
                raise
            # Worth a retry, unlike a missing input: another driver of this build has tidied up.
            raise StorageError(
                Code.STORAGE_FAILED, error.what, "it was removed while being written", error.fix
            ) from None

    def _write_unit(self, task: Task) -> Generator[Report, None, None]:
        job = self._job
        # Not made at the start, where the driver would make every thread's in turn.
        encoder = self._encoder = self._encoder or job.recipe.encoder()
        stop, sampler = task.start, Sampler(job.recipe, encoder)
        writer = ShardWriter(job.build, job.settings, task.number, task.shard_number, task.start)
        batches = job.batches_ahead(task)
        with writer, closing(batches):
            for file, batch, bytes_read in batches:
                sampler.see(batch, file)
                documents = encode(encoder, job.recipe, batch, file, job.settings)
                for committed in writer.add(documents, [Skip(file, *record) for record in batch.dropped]):
                    yield Report(bytes_read, committed, samples=sampler.take())
                stop = Cursor(file, batch.end)
                yield _progress(writer.shard, bytes_read)
            yield replace(_progress(writer.shard, task.unit.size), is_encoded=True, samples=sampler.take())
            committed = writer.finish(stop)
        yield Report(task.unit.size, committed)


def encode(
    encoder: Encoder, recipe: LoadedTokenizer, batch: Batch, file: int, settings: Settings
) -> Documents:
    ids, ends = encoder.encode(batch.texts.data, batch.texts.offsets)
    mask = held_out(batch.texts, settings.valid) if settings.valid else None
    counts = batch.counts | recipe.count_special_ids(batch.texts, ids, ends)
    return Documents(ids, ends, batch.texts.lengths, file, batch.places, batch.ids, mask, counts)


def _progress(shard: OpenShard, bytes_read: int) -> Report:
    return Report(bytes_read, None, shard.n_records, shard.n_faults, shard.first_fault)
