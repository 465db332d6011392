"""Judging a build by the records that it could not use."""

from __future__ import annotations

import numbers

from tokbin.errors import Code, DataError, Issue, bad_argument
from tokbin.format import file_types
from tokbin.format.manifest import Cursor, Skip
from tokbin.inputs.batch import Dropped
from tokbin.inputs.reader import count_places
from tokbin.write.findings import FIXES, nothing_usable, remarks
from tokbin.write.reading import ReadingJob
from tokbin.write.result import WriteStats
from tokbin.write.schedule import Schedule

FEWEST_RECORDS_FOR_RATIO = 1000


def check_limit(max_skipped: object) -> None:
    if max_skipped is not None and not (
        isinstance(max_skipped, numbers.Real) and 0 <= float(max_skipped) <= 1
    ):
        raise bad_argument("--max-skipped", max_skipped, "a fraction from 0 to 1")


def judge(job: ReadingJob, schedule: Schedule, max_skipped: float) -> WriteStats:
    """Raises unless the finished build is fit to publish, and notes what there is to say of its records."""
    schedule.check_complete()
    stats = WriteStats.of(shard.manifest for run in schedule.shards.values() for shard in run)
    _check_split_files(job, schedule)
    if not stats.n_docs:
        why = (
            f"all {stats.n_input:,} records have an empty text"
            if stats.n_input
            else "the files hold no records"
        )
        raise DataError(Code.NO_DOCUMENTS, "the input holds no documents", why, "check --from and --field")
    counts_as_ratio = stats.n_input >= FEWEST_RECORDS_FOR_RATIO or max_skipped == 0
    if counts_as_ratio and stats.n_skipped > max_skipped * stats.n_input:
        raise too_many(job, schedule, max_skipped)

    issues = _judge_splits(schedule, stats) + remarks(stats.counted, job.settings)
    if stats.n_empty:
        message = f"{stats.n_empty:,} record(s) have an empty text, and were not written"
        issues.append(Issue(Code.RECORDS_EMPTY, "info", message, stats.n_empty))
    if schedule.first_fault:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in stats.skipped_by_reason.items())
        first = _explain(job, schedule, *schedule.first_fault)
        message = (
            f"skipped {stats.n_skipped:,} of {stats.n_input:,} records ({reasons}); the first is {first}"
        )
        if fix := FIXES.get(schedule.first_fault.skip.reason):
            message += f". If it should be read, {fix}"
        issues.append(Issue(Code.RECORDS_SKIPPED, "warning", message, stats.n_skipped))
    schedule.reporter.note(*issues)
    return stats


def _judge_splits(schedule: Schedule, stats: WriteStats) -> list[Issue]:
    settings = schedule.plan.settings
    splits = [
        item for run in schedule.shards.values() for shard in run for item in shard.manifest.splits.items()
    ]
    issues = [
        Issue(
            Code.HOLDOUT, "warning", f"with --valid {settings.valid}, no document came into the {name} split"
        )
        for name in set(settings.splits) - {name for name, _ in splits}
    ]
    if settings.id_field and (lacking := stats.n_docs - sum(counts.with_ids for _, counts in splits)):
        message = f"{lacking:,} of {stats.n_docs:,} documents have no usable {settings.id_field!r}"
        issues.append(Issue(Code.IDS_MISSING, "warning", f"{message}, and go by file and line", lacking))
    return issues


def too_many(job: ReadingJob, schedule: Schedule, max_skipped: float) -> DataError:
    assert schedule.first_fault
    fix = "mend the input, or raise --max-skipped and run the same command; finished shards are kept"
    if schedule.n_faults == schedule.n_records:
        fix = "check --field and --format"
    if likely := FIXES.get(schedule.first_fault.skip.reason):
        fix = f"{likely}; or {fix}"
    first = "the first that was found" if schedule.n_left else "the first"
    return DataError(
        Code.TOO_MANY_SKIPPED,
        f"{schedule.n_faults:,} of the {schedule.n_records:,} records read are unusable, "
        f"and --max-skipped is {max_skipped:g}; nothing was published",
        f"{first} is {_explain(job, schedule, *schedule.first_fault)}",
        fix,
    )


def _check_split_files(job: ReadingJob, schedule: Schedule) -> None:
    """A worker sees to this for a whole file. One that was split is seen whole only here."""
    usable, faults = set(), {}
    for number, unit in enumerate(schedule.plan.units):
        for manifest, _ in schedule.shards[number]:
            if manifest.documents:
                usable.add(unit.first_file)
            elif manifest.first_fault and unit.first_file not in faults:
                faults[unit.first_file] = (number, manifest.first_fault)
    for file, (number, skip) in faults.items():
        if file not in usable:
            path, place, origin = _locate(job, schedule, number, skip)
            raise nothing_usable(path, Dropped(place, skip.reason, skip.detail + origin), job.settings)


def _explain(job: ReadingJob, schedule: Schedule, unit: int, skip: Skip) -> str:
    return f"{name_record(job, schedule, unit, skip)}: {skip.detail}"


def name_record(job: ReadingJob, schedule: Schedule, unit: int, record: Skip | Cursor) -> str:
    path, place, origin = _locate(job, schedule, unit, record)
    return file_types.name_place(path, place, job.settings) + origin


def _locate(job: ReadingJob, schedule: Schedule, number: int, record: Skip | Cursor) -> tuple[str, int, str]:
    """Adds up the lines of the file's earlier ranges, counting those that are not finished."""
    units = schedule.plan.units
    file = schedule.plan.files[units[number].first_file + record.file]
    place = record.place
    while start := units[number].start:
        number -= 1
        if number < 0 or (units[number].first_file, units[number].stop) != (
            units[number + 1].first_file,
            start,
        ):
            # A sample has gaps, and reading them for a line number would undo its saving.
            return schedule.plan.path_of(file), place, f" (counted from byte {start:,})"
        if schedule.is_done(number):
            place += schedule.shards[number][-1].manifest.stop.place
        else:
            place += count_places(job.part(units[number], file), job.settings)
    return schedule.plan.path_of(file), place, ""
