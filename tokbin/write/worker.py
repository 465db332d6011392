"""The work of a build on one unit: read, encode, write shards."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from tokbin import native
from tokbin.errors import (
    Code,
    MissingFileError,
    StorageError,
    needs_extra,
)
from tokbin.format.plan import Plan
from tokbin.jobs.job import Report, Task, Worker
from tokbin.jobs.preflight import check_same
from tokbin.storage import Location
from tokbin.write.shards import ShardWriter

with needs_extra("build", "building a source"):
    from tokbin.tokenizer import reference
    from tokbin.tokenizer.loaded import Encoder, LoadedTokenizer
    from tokbin.write.encoding import UnitEncoder
    from tokbin.write.input_check import InputCheck
    from tokbin.write.parallel import encode_in_order
    from tokbin.write.reading import UnitReader


@dataclass
class BuildWorker(Worker):
    """Reads a unit, encodes it and writes its shards."""

    folder: Location
    plan: Plan
    reader: UnitReader
    tokenizer: LoadedTokenizer
    _encoder: Encoder | None = None  # kept from unit to unit, for its caches

    def start_actor(self) -> None:
        has_engine = native.AVAILABLE or self.plan.engine.name != "native"
        check_same("engine", self.plan.engine, self.tokenizer.engine_version if has_engine else "no kernel")
        reference.use_one_thread()

    def run(self, task: Task) -> Generator[Report, None, None]:
        try:
            yield from self._write_unit(task)
        except MissingFileError as error:
            if not error.what.startswith(str(self.folder)):
                raise
            # Worth a retry, unlike a missing input: another driver of this build has tidied up.
            why = "it was removed while being written"
            raise StorageError(Code.STORAGE_FAILED, error.what, why, error.fix) from None

    def _write_unit(self, task: Task) -> Generator[Report, None, None]:
        # Not made at the start, where the driver would make every thread's in turn.
        self._encoder = self._encoder or self.tokenizer.encoder()
        encoders, stop = [UnitEncoder(self.tokenizer, self._encoder, self.plan.settings)], task.start

        def new_encoder() -> UnitEncoder:
            return UnitEncoder(self.tokenizer, self.tokenizer.encoder(), self.plan.settings)

        def samples() -> list[object]:
            return [sample for encoder in encoders for sample in encoder.take_samples()]

        check = InputCheck()
        stamp = check.stamp if self.plan.has_codes_and_crcs else lambda manifest: manifest
        writer = ShardWriter(self.folder, self.plan, task.number, task.shard_number, task.start, stamp=stamp)
        with (
            writer,
            closing(self.reader.batches_ahead(task.unit, task.start)) as batches,
            closing(encode_in_order(batches, encoders, new_encoder, lambda: self.cpus)) as encoded,
        ):
            for batch, bytes_read, documents in encoded:
                check.begin(batch)
                for committed in writer.add(documents):
                    yield Report(bytes_read, committed, notes=samples())
                check.finish_batch()
                stop = batch.stop
                yield Report(bytes_read, tally=writer.tally)
            yield Report(task.unit.size, tally=writer.tally, is_flushing=True, notes=samples())
            committed = writer.finish(stop)
        yield Report(task.unit.size, committed)
