"""`StreamWriter`: takes documents one at a time, and publishes them when it is closed."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from tokbin.errors import (
    Code,
    ConfigError,
    DataError,
    DataQualityWarning,
    Issue,
    ResumeError,
    bad_argument,
    needs_extra,
)
from tokbin.format.manifest import Cursor, Skip
from tokbin.format.run_files import LastRun
from tokbin.jobs.heartbeat import heartbeat
from tokbin.progress import Reporter
from tokbin.storage import PathLike, locate
from tokbin.write import publisher
from tokbin.write.findings import remarks
from tokbin.write.result import WriteResult, WriteStats
from tokbin.write.resume import committed_shards
from tokbin.write.shard_writer import ShardWriter
from tokbin.write.stream.config import ErrorPolicy, WriterConfig
from tokbin.write.stream.records import Gatherer, RunningHash

with needs_extra("build", "writing a source"):
    from tokbin.tokenizer import agreement
    from tokbin.tokenizer.loading import SpecialTokens, load_for_build
    from tokbin.write.spot_check import KernelDisagrees, Sampler, SpotCheck
    from tokbin.write.stream.choice import choose_build
    from tokbin.write.worker import encode

_NO_TEXT: Any = object()


class StreamWriter:
    """Use it in a `with` block. The source is published when the block ends without an exception.

    With `resume`, give all the documents again: those already stored are compared, and not encoded.
    """

    def __init__(
        self,
        path: PathLike,
        tokenizer: object,
        *,
        config: WriterConfig | None = None,
        policy: ErrorPolicy | None = None,
        overwrite: bool = False,
        resume: bool = False,
        split_pattern: str | None = None,
        special_tokens: SpecialTokens | None = None,
    ) -> None:
        config = config or WriterConfig()
        self._source, self._policy, self._reporter = locate(path), policy or ErrorPolicy(), Reporter(None)
        self._recipe = load_for_build(
            tokenizer,
            config.to_settings(),
            config.engine,
            pattern=split_pattern,
            special_tokens=special_tokens,
        )
        self._reporter.note(*self._recipe.issues)
        build = choose_build(
            self._source, config.to_settings(), self._recipe, resume=resume, overwrite=overwrite
        )
        self._plan, self._shards, self._is_published = build.plan, build.shards, build.is_published
        self._folder = self._source.resolved() / self._plan.name
        self._unchecked = [shard.manifest for shard in reversed(build.shards)]
        self._is_complete = bool(build.shards) and build.shards[-1].manifest.last
        self._start = build.shards[-1].manifest.stop if build.shards else Cursor(0, 0)
        self._run = LastRun(time.time())
        self._gatherer, self._hash, self._encoder = Gatherer(), RunningHash(), self._recipe.encoder()
        self._sampler = Sampler(self._recipe, self._encoder)
        self._spot_check = SpotCheck(self._recipe, self._folder)
        with _naming_the_document():
            self._spot_check.recall()
        self._writer = ShardWriter(
            self._folder, self._plan.settings, 0, len(build.shards), self._start, self._input_hash
        )
        self._resources: ExitStack | None = None
        self._is_over = False
        self._result: WriteResult | None = None

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.abort() if kind else self.close()

    @property
    def result(self) -> WriteResult:
        if self._result is None:
            raise ConfigError(
                Code.BAD_ARGUMENT, "the writer has no result", "it has not finished", "close it first"
            )
        return self._result

    def open(self) -> None:
        if self._is_over:
            why = "it has finished, or has failed and so would leave documents out"
            raise ConfigError(
                Code.BAD_ARGUMENT, f"the writer of {self._source} is closed", why, "make a new one"
            )
        if self._resources is None:
            self._resources = ExitStack()
            if not self._is_published:
                self._run.write(self._folder)
                self._resources.enter_context(heartbeat(self._folder))
                self._resources.enter_context(self._writer)
                publisher.stage(self._source, self._plan, self._recipe.stored_files)

    def add(self, first: object, text: object = _NO_TEXT, /) -> None:
        """`add(text)` or `add(id, text)`."""
        self.open()
        if self._gatherer.add(first if text is _NO_TEXT else (first, text)):
            self._flush()

    def write(self, docs: Iterable[object]) -> None:
        check_documents(docs)
        for document in docs:
            self.add(document)

    def close(self) -> WriteResult:
        if self._result is None:
            self.open()
            try:
                self._result = self._finish(self._flush())
            finally:
                self.abort()
            for issue in self._reporter.warnings:
                warnings.warn(f"{issue.code}: {issue.message}", DataQualityWarning, stacklevel=2)
        return self._result

    def abort(self) -> None:
        """Committed shards stay, for a resume."""
        self._is_over = True
        if self._resources:
            self._resources.close()

    def _flush(self) -> int:
        """Gives the number of records so far."""
        self._is_over = (
            True  # unless all goes well: a caller that swallows an error must not write past a gap
        )
        records = self._gatherer.take()
        self._hash.feed(records)
        while self._unchecked and (manifest := self._unchecked[-1]).stop.place <= records.end:
            if self._hash.up_to(self._unchecked.pop().stop.place) != manifest.input_sha256:
                raise self._other_input(
                    f"documents {manifest.start.place:,} to {manifest.stop.place - 1:,} differ"
                )
        if records.end > self._start.place:
            if self._is_complete:
                raise self._other_input(
                    f"it ended after {self._start.place:,} documents, and now there are more"
                )
            batch = records.to_batch().since(self._start.place)
            skips = [Skip(0, *record) for record in batch.dropped]
            if self._policy.on_data_error == "raise" or self._policy.max_skip_ratio == 0:
                for skip in filter(Skip.is_fault, skips):
                    fix = 'mend it, or use ErrorPolicy(on_data_error="skip")'
                    raise DataError(
                        Code.TOO_MANY_SKIPPED, f"document {skip.place:,} is unusable", skip.detail, fix
                    )
            self._sampler.see(batch, 0)
            with _naming_the_document():
                self._spot_check.judge(0, self._sampler.take())
            documents = encode(self._encoder, self._recipe, batch, 0, self._plan.settings)
            self._shards += self._writer.add(documents, skips)
        self._is_over = False
        return records.end

    def _input_hash(self, stop: Cursor) -> str:
        """Asked for just before each commit, so the time to see that no later writer has taken over."""
        if LastRun.read(self._folder) != self._run:
            raise self._taken_over()
        return self._hash.up_to(stop.place)

    def _finish(self, n_records: int) -> WriteResult:
        if self._unchecked:
            raise self._other_input(
                f"it had {self._start.place:,} documents or more, and now has {n_records:,}"
            )
        if not self._is_complete:
            self._shards.append(self._writer.finish(Cursor(0, n_records)))
        stats = WriteStats.of(shard.manifest for shard in self._shards)
        self._judge(stats)
        with _naming_the_document():
            if found := self._spot_check.recall():
                self._reporter.note(agreement.warning(f"document {found.document.place:,}", found.why))
        if not self._is_published:
            if committed_shards(self._folder) != {0: self._shards}:
                raise self._taken_over()
            publisher.publish(self._source, self._plan, {0: self._shards})
        seconds = time.time() - self._run.started
        return WriteResult.of(
            self._source, self._plan, stats, self._reporter, changed=not self._is_published, seconds=seconds
        )

    def _judge(self, stats: WriteStats) -> None:
        policy, first = self._policy, next(filter(None, (s.manifest.first_fault for s in self._shards)), None)
        skipped = f"{stats.n_skipped:,} of {stats.n_input:,} documents are unusable"
        why = (
            f"the first is document {first.place:,}: {first.detail}"
            if first
            else "none was given, or all are empty"
        )
        if not stats.n_docs:
            raise DataError(
                Code.NO_DOCUMENTS, f"no documents for {self._source}", why, "check what the iterable yields"
            )
        if (
            stats.n_input >= policy.min_docs_for_ratio
            and stats.n_skipped > policy.max_skip_ratio * stats.n_input
        ):
            raise DataError(
                Code.TOO_MANY_SKIPPED, skipped, why, "mend them, or raise max_skip_ratio and resume"
            )
        self._reporter.note(*remarks(stats.counted, self._plan.settings))
        if stats.n_skipped:
            self._reporter.note(Issue(Code.RECORDS_SKIPPED, "warning", f"{skipped}; {why}", stats.n_skipped))

    def _other_input(self, why: str) -> ResumeError:
        fix = (
            "give the same documents in the same order, or start anew with overwrite=True and without resume"
        )
        return ResumeError(
            Code.BUILD_CHANGED, f"the input is not the one that {self._source} was begun with", why, fix
        )

    def _taken_over(self) -> ResumeError:
        why, fix = "another writer has resumed it, or it was cleaned away", "run one writer at a time"
        return ResumeError(
            Code.PUBLISH_CONFLICT, f"the build of {self._source} is no longer this writer's", why, fix
        )


@contextmanager
def _naming_the_document() -> Iterator[None]:
    try:
        yield
    except KernelDisagrees as stop:
        raise agreement.error(f"document {stop.found.document.place:,}", stop.found.why) from None


def check_documents(docs: object) -> None:
    if isinstance(docs, str | bytes | bytearray | Mapping) or not (
        isinstance(docs, Iterable) or hasattr(docs, "__getitem__")
    ):
        raise bad_argument("docs", type(docs), "an iterable of documents; for a single text, pass [text]")
