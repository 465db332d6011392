"""Which build a write from Python is: a new one, a stopped one, or the one that is already published."""

from __future__ import annotations

import os
from dataclasses import dataclass

from tokbin.errors import Code, ResumeError
from tokbin.format.manifest import read_manifest
from tokbin.format.meta import find_meta
from tokbin.format.plan import Plan, StoredFile, Unit, read_plan
from tokbin.format.settings import Settings
from tokbin.storage import Location, concurrently
from tokbin.tokenizer.loaded import LoadedTokenizer
from tokbin.write.choice import already_there, changes_since, check_vocabulary, is_discredited
from tokbin.write.resume import builds_now, committed_shards, unfinished_plans
from tokbin.write.shard_writer import Committed


@dataclass(frozen=True)
class StreamBuild:
    plan: Plan
    shards: list[Committed]  # already stored; the input must match them
    is_published: bool = False


def choose_build(
    source: Location, settings: Settings, recipe: LoadedTokenizer, *, resume: bool, overwrite: bool
) -> StreamBuild:
    meta, _ = find_meta(source)
    files = {name: StoredFile.of(data) for name, data in recipe.stored_files.items()}
    base = builds_now(meta, settings.splits)
    wanted = Plan(
        settings,
        recipe.vocabulary,
        files,
        recipe.engine_version,
        base,
        [],
        [],
        [],
        [Unit(0, 0, 0, 0)],
        nonce=os.urandom(16).hex(),
    )
    if meta:
        check_vocabulary(source, meta, wanted)

    for stopped in unfinished_plans(source, meta):
        runs = committed_shards(source / stopped.name) if stopped.base.keys() & base.keys() else {}
        if not runs:
            continue
        changes = changes_since(stopped, wanted)
        if resume and not changes:
            return StreamBuild(stopped, runs[0])
        if not (overwrite or is_discredited(source, stopped, wanted)):
            why = f"since it began, {'; '.join(changes[:5])}" if changes else "an earlier write was stopped"
            fix = "pass resume=True with the same settings, or overwrite=True to start anew"
            raise ResumeError(Code.BUILD_CHANGED, f"{source} has an unfinished build", why, fix)

    if meta and any(base.values()) and not overwrite:
        *others, last = meta.builds_of(settings.split) or meta.builds
        if resume and not others and not (published := read_plan(source, last)).differences(wanted):
            manifests = concurrently(
                lambda index: read_manifest(source, last, index), range(len(last.shards))
            )
            return StreamBuild(
                published, list(map(Committed, manifests, last.manifest_sha256)), is_published=True
            )
        raise already_there(source, meta, wanted, "a write does not add to a split")
    return StreamBuild(wanted, [])
