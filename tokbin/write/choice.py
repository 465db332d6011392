"""Deciding what a build command means, given what is already at its target."""

from __future__ import annotations

from dataclasses import dataclass, field

from tokbin.errors import Code, CompatibilityError, Issue, ResumeError, SourceExistsError
from tokbin.format.meta import Meta
from tokbin.format.plan import Plan, read_plan
from tokbin.format.run_files import Disagreement
from tokbin.storage import Location
from tokbin.write.resume import committed_shards


@dataclass(frozen=True)
class Choice:
    plan: Plan
    is_published: bool = False
    given_up: Plan | None = None  # a stopped build whose shards may still be of use
    issues: list[Issue] = field(default_factory=list)


def choose(
    source: Location,
    meta: Meta | None,
    unfinished: list[Plan],
    wanted: Plan,
    *,
    resume: bool,
    overwrite: bool,
    replacing: bool,
) -> Choice:
    """`replacing`: the build being resumed was begun with --overwrite, though this command lacks it."""
    issues = []
    if meta is not None and not wanted.appends:
        held = list({build.name: build for split in wanted.base for build in meta.builds_of(split)}.values())
        changes = [f"it was made by {len(held)} builds"]
        if len(held) == 1:
            published = read_plan(source, held[0])
            changes = published.differences(wanted)
            if not changes and not ((overwrite or replacing) and published.engine.name != wanted.engine.name):
                return Choice(published, is_published=True)
        if held and not (overwrite or replacing):
            raise already_there(source, meta, wanted, f"it is not the one asked for: {_some(changes)}")
        if any(build.splits.keys() - wanted.base.keys() for build in held):
            message = "the other split of the old holdout stays, and may share documents with the new data"
            issues.append(Issue(Code.HOLDOUT, "warning", f"{message}; --valid replaces both"))
    if meta is not None:
        check_vocabulary(source, meta, wanted)

    rivals = [plan for plan in unfinished if plan.base.keys() & wanted.base.keys()]
    for plan in rivals:
        if not changes_since(plan, wanted):
            return Choice(plan, issues=issues)
    rivals = [plan for plan in rivals if not is_discredited(source, plan, wanted)]
    if not rivals:
        return Choice(wanted, issues=issues)

    # A build that stored no document, say for a wrong --field, is not worth a refusal.
    worked = next((plan for plan in rivals if _has_documents(source / plan.name)), None)
    why = _some(changes_since(worked or rivals[0], wanted))
    if (worked or resume) and not overwrite:
        raise ResumeError(
            Code.BUILD_CHANGED,
            f"cannot resume the unfinished build of {source}",
            f"since it began, {why}",
            "put that back to resume, or start anew with --overwrite",
        )
    issue = Issue(Code.BUILD_CHANGED, "info", f"starting anew and not resuming, since {why}")
    return Choice(wanted, given_up=worked, issues=[*issues, issue])


def already_there(source: Location, meta: Meta, wanted: Plan, why: str) -> SourceExistsError:
    what = f"{source} already has a {' and a '.join(filter(meta.builds_of, wanted.base))} split"
    fix = (
        "pass overwrite=True"
        if wanted.nonce
        else "replace it with --overwrite, or add new files with --append"
    )
    return SourceExistsError(Code.SOURCE_EXISTS, what, why, fix)


def check_vocabulary(source: Location, meta: Meta, plan: Plan) -> None:
    """All builds in one meta.json share it, so it can change only when all are replaced."""
    kept = [split for split in meta.splits if plan.appends or split not in plan.base]
    if kept and (changes := meta.vocabulary.differences(plan.vocabulary)):
        raise CompatibilityError(
            Code.SOURCE_EXISTS,
            f"the new data would not match the {kept[0]} split of {source}",
            _some(changes),
            "use the same tokenizer, BOS and EOS, or choose another target",
        )


def changes_since(old: Plan, new: Plan) -> list[str]:
    engine = [] if old.engine == new.engine else [f"the engine is {new.engine}, not {old.engine}"]
    mode = [] if old.appends == new.appends else [f"--append is {new.appends}, not {old.appends}"]
    reader = [] if old.reader == new.reader else ["tokbin has changed how it reads files"]
    return mode or old.differences(new) or engine or reader


def is_discredited(source: Location, old: Plan, new: Plan) -> bool:
    """Whether a stopped build failed the check of the kernel, and so is neither in the way nor of any use."""
    found = Disagreement.read(source / old.name)
    return found is not None and (found.is_binding or old.engine.name != new.engine.name)


def _has_documents(build: Location) -> bool:
    return any(shard.manifest.documents for run in committed_shards(build).values() for shard in run)


def _some(changes: list[str]) -> str:
    return "; ".join(changes[:5]) + (f"; and {len(changes) - 5:,} more" if len(changes) > 5 else "")
