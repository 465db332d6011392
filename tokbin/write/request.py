"""From a build's arguments to its plan."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokbin.errors import Code, ResumeError, bad_argument
from tokbin.format import names
from tokbin.format.meta import Meta
from tokbin.format.plan import READER_VERSION, Plan, StoredFile, read_checked, read_plan
from tokbin.format.settings import Settings
from tokbin.inputs.discovery import discover
from tokbin.progress import Reporter
from tokbin.storage import Location, PathLike
from tokbin.tokenizer.loaded import LoadedTokenizer
from tokbin.tokenizer.loading import TokenizerFiles, load_for_build
from tokbin.write.append import inherited, only_new
from tokbin.write.planner import plan_units, unit_size_for
from tokbin.write.resume import builds_now


@dataclass(frozen=True)
class Request:
    inputs: Sequence[PathLike]
    tokenizer: object
    settings: Settings
    engine: str
    appends: bool = False

    def plan(self, source: Location, meta: Meta | None, reporter: Reporter) -> tuple[Plan, LoadedTokenizer]:
        if not self.inputs:
            raise bad_argument("--from", None, "given, unless --resume goes on with a stopped build")
        if self.tokenizer is None:
            raise bad_argument("--tokenizer", None, "a tokenizer.json, its folder or a Hub id")
        found = discover(self.inputs, self.settings, source)
        reporter.note(*found.issues)
        if self.appends and meta:
            found = only_new(
                found, [read_plan(source, build) for build in meta.builds_of(self.settings.split)]
            )
        recipe = load_for_build(self.tokenizer, self.settings, self.engine)
        unit_size = self.settings.unit_size or unit_size_for(sum(file.size for file in found.files))
        plan = Plan(
            settings=replace(self.settings, unit_size=unit_size),
            vocabulary=recipe.vocabulary,
            tokenizer_files={name: StoredFile.of(data) for name, data in recipe.stored_files.items()},
            engine=recipe.engine_version,
            base=builds_now(meta, self.settings.splits),
            inputs=found.given,
            roots=found.roots,
            files=found.files,
            units=plan_units(found.files, unit_size, self.settings),
            appends=self.appends,
            reader=READER_VERSION,
        )
        return plan, recipe


def earlier_plan(source: Location, meta: Meta | None, unfinished: list[Plan], split: str | None) -> Plan:
    """The build that `--resume` alone means: the latest unfinished one, or else the latest published."""
    for plan in unfinished:
        if split is None or split in plan.base:
            return plan
    if meta and (builds := meta.builds_of(split) if split else meta.builds):
        return read_plan(source, builds[-1])
    raise ResumeError(
        Code.NOTHING_TO_RESUME,
        f"{source} has no build to resume",
        "none was begun there, or it was stopped before its plan was written",
        "check the path, or start one with --from and --tokenizer",
    )


def repeat(
    source: Location, plan: Plan, tokenizer: object, settings: Mapping[str, Any], engine: str
) -> Request:
    """The request that made this plan, with whatever the user gave again laid over it."""
    if plan.nonce:
        why, fix = "it was written from Python", "run that program again, with resume=True"
        raise ResumeError(Code.NOTHING_TO_RESUME, f"the build of {source} has no input files", why, fix)
    tokenizer = stored_tokenizer(source, plan) if tokenizer is None else tokenizer
    engine = plan.engine.name if engine == "auto" else engine
    return Request(plan.inputs, tokenizer, Settings.given(settings, plan.settings), engine, plan.appends)


def to_append(
    source: Location,
    meta: Meta | None,
    inputs: Sequence[PathLike],
    tokenizer: object,
    settings: Mapping[str, Any],
    engine: str,
) -> Request:
    """The tokenizer, its settings and the holdout need not be given again."""
    builds = meta.builds_of(Settings.given({"split": settings.get("split")}).split) if meta else []
    if not builds:
        return Request(inputs, tokenizer, Settings.given(settings), engine, appends=True)
    latest = read_plan(source, builds[-1])
    tokenizer = stored_tokenizer(source, latest) if tokenizer is None else tokenizer
    return Request(inputs, tokenizer, inherited(latest.settings, settings), engine, appends=True)


def stored_tokenizer(source: Location, plan: Plan) -> TokenizerFiles:
    stored = {
        name: read_checked(source / plan.name / name, sha) for name, (_, sha) in plan.tokenizer_files.items()
    }
    configs = {"tokenizer_config.json": json.loads(stored[names.TOKENIZER_CONFIG])}
    return TokenizerFiles(plan.vocabulary.name, stored[names.TOKENIZER], configs, is_stored=True)
