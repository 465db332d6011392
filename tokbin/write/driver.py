"""`tokbin.build`: plan, run what is left, publish."""

from __future__ import annotations

import time
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, TypeAlias, overload

from tokbin.cpus import usable_cpus
from tokbin.errors import Code, Issue, bad_argument, damaged, needs_extra
from tokbin.format.manifest import read_manifest
from tokbin.format.meta import Meta, find_meta
from tokbin.format.plan import Plan, read_plan
from tokbin.format.run_files import Disagreement, LastRun
from tokbin.format.settings import Settings, parse_size
from tokbin.jobs.heartbeat import heartbeat
from tokbin.progress import Observer, Reporter
from tokbin.storage import Location, PathLike, as_list, concurrently, locate
from tokbin.write import publisher
from tokbin.write.choice import Choice, choose
from tokbin.write.executors.execution import STALL_SECONDS, Execution
from tokbin.write.result import WriteResult, WriteStats
from tokbin.write.resume import Shards, carry_over, committed_shards, unfinished_plans
from tokbin.write.schedule import FaultLimitPassed, Schedule

with needs_extra("build", "building a source"):
    from tokbin.tokenizer import agreement
    from tokbin.tokenizer.loaded import LoadedTokenizer
    from tokbin.tokenizer.loading import SpecialTokens, fetch
    from tokbin.write import faults
    from tokbin.write.estimate import Estimate, estimate
    from tokbin.write.request import Request, earlier_plan, repeat, to_append
    from tokbin.write.spot_check import KernelDisagrees, SpotCheck
    from tokbin.write.worker import BuildJob

Inputs: TypeAlias = "PathLike | Iterable[PathLike]"


@overload
def build(
    target: PathLike, inputs: Inputs = (), tokenizer: object = None, *, dry_run: Literal[True], **options: Any
) -> Estimate: ...
@overload
def build(target: PathLike, inputs: Inputs = (), tokenizer: object = None, **options: Any) -> WriteResult: ...
def build(
    target: PathLike,
    inputs: Inputs = (),
    tokenizer: object = None,
    *,
    split_pattern: str | None = None,
    special_tokens: SpecialTokens | None = None,
    engine: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    append: bool = False,
    dry_run: bool = False,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    stall_seconds: float = STALL_SECONDS,
    max_skipped: float | None = None,
    max_record: int | str | None = None,
    strict: bool = False,
    observer: Observer | None = None,
    **settings: Any,
) -> WriteResult | Estimate:
    """Tokenizes files, folders, globs or s3:// addresses into the source at target.

    Calling it again resumes, or changes nothing if the source is finished; `resume=True` does so without
    the other arguments. `settings` are the fields of `Settings`, such as `field="body"` or
    `shard_size="64M"`. With `dry_run`, nothing is written and the result is an `Estimate`.
    `observer` is called with each `Progress` and `Issue`.
    """
    began = time.monotonic()
    execution, reporter = Execution(executor, workers, address, stall_seconds), Reporter(observer, strict)
    faults.check_limit(max_skipped)
    longest = None if max_record is None else parse_size("--max-record", max_record)
    if append and overwrite:
        raise bad_argument("--append", append, "left out with --overwrite")
    if split_pattern is not None or special_tokens:
        tokenizer = fetch(tokenizer, pattern=split_pattern, special_tokens=special_tokens)
    paths = as_list(inputs)
    source = locate(target)
    meta, _ = find_meta(source)
    unfinished = unfinished_plans(source, meta)

    if resume and not paths:
        earlier = earlier_plan(source, meta, unfinished, settings.get("split"))
        request = repeat(source, earlier, tokenizer, settings, engine)
        if earlier not in unfinished and request.settings == earlier.settings and tokenizer is None:
            return _unchanged(source, meta, earlier, reporter)  # its inputs may be long gone
        replacing = earlier in unfinished and any(earlier.base.values())
        reporter.note(Issue(Code.RESUMED, "info", f"resuming the build from {', '.join(earlier.inputs[:3])}"))
    elif append:
        request, replacing = to_append(source, meta, paths, tokenizer, settings, engine), False
    else:
        request = Request(paths, tokenizer, Settings.given(settings), engine)
        replacing = False
    wanted, recipe = request.plan(source, meta, reporter)
    if meta and not wanted.files:  # an append that finds nothing new
        return _unchanged(
            source, meta, read_plan(source, meta.builds_of(wanted.settings.split)[-1]), reporter
        )
    choice = choose(source, meta, unfinished, wanted, resume=resume, overwrite=overwrite, replacing=replacing)
    if choice.is_published:
        return _unchanged(source, meta, choice.plan, reporter)
    reporter.note(*recipe.issues, *choice.issues)
    reporter.check_strict()

    folder = source / choice.plan.name
    last = LastRun.read(folder) if resume else LastRun()
    max_skipped = last.max_skipped if max_skipped is None else float(max_skipped)
    roots = list(map(locate, choice.plan.roots))
    job = BuildJob(
        source.resolved() / folder.name,
        roots,
        choice.plan.settings,
        recipe,
        max_record=longest or last.max_record,
    )
    if dry_run:
        return estimate(job, choice.plan, workers or usable_cpus(), reporter.issues)
    LastRun(time.time(), max_skipped, job.max_record).write(folder)
    with heartbeat(folder):
        shards, spot_check = _stage(source, choice, recipe, reporter), SpotCheck(recipe, folder)
        schedule = Schedule(choice.plan, shards, reporter, max_skipped, spot_check)
        stats, ran_on = _run(job, schedule, spot_check, execution, max_skipped)
        reporter.check_strict()
        ran_until = time.monotonic()
        publisher.publish(source, choice.plan, schedule.shards)
    now = time.monotonic()
    return WriteResult.of(
        source,
        choice.plan,
        stats,
        reporter,
        changed=True,
        executor=ran_on,
        seconds=now - began,
        work_seconds=schedule.busy_seconds + now - ran_until,
        peak_worker_bytes=schedule.peak_bytes,
    )


def _stage(source: Location, choice: Choice, recipe: LoadedTokenizer, reporter: Reporter) -> Shards:
    publisher.stage(source, choice.plan, recipe.stored_files)
    shards = committed_shards(source / choice.plan.name)
    if choice.given_up:
        carry_over(source, choice.given_up, choice.plan, shards)
    if kept := sum(map(len, shards.values())):
        reporter.note(
            Issue(Code.RESUMED, "info", f"keeping {kept:,} finished shard(s) of an earlier run", kept)
        )
    return shards


def _run(
    job: BuildJob, schedule: Schedule, spot_check: SpotCheck, execution: Execution, max_skipped: float
) -> tuple[WriteStats, str | None]:
    def name(found: Disagreement) -> str:
        return faults.name_record(job, schedule, found.unit, found.document)

    try:
        spot_check.recall()
        ran_on = execution.run(job, schedule, job.build) if schedule.n_left else None
        if found := spot_check.recall():
            schedule.reporter.note(agreement.warning(name(found), found.why))
    except KernelDisagrees as stop:
        raise agreement.error(name(stop.found), stop.found.why) from None
    except FaultLimitPassed:
        raise faults.too_many(job, schedule, max_skipped) from None
    return faults.judge(job, schedule, max_skipped), ran_on


def _unchanged(source: Location, meta: Meta | None, plan: Plan, reporter: Reporter) -> WriteResult:
    assert meta
    [published] = [build for build in meta.builds if build.name == plan.name]
    manifests = concurrently(partial(read_manifest, source, published), range(len(published.shards)))
    if lost := publisher.first_lost_file(source / plan.name, plan, manifests):
        raise damaged(lost, "it is not there, or not of the size that its manifest says")
    return WriteResult.of(source, plan, WriteStats.of(manifests), reporter, changed=False)
