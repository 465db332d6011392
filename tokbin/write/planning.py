"""From a build's arguments to its plan, for a new build, a resume or an append. Nothing is written here."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tokbin.errors import Code, Issue, ResumeError, bad_argument
from tokbin.format import names
from tokbin.format.inventory import read_tokenizer_file
from tokbin.format.plan import InputFile, Plan, identities, read_plan
from tokbin.format.settings import Settings, flag
from tokbin.inputs.discovery import Inputs, discover, on_hub
from tokbin.inputs.units import plan_units, unit_size_for
from tokbin.progress import Reporter
from tokbin.storage import Location, PathLike, locate
from tokbin.tokenizer.files import TokenizerFiles
from tokbin.tokenizer.loaded import LoadedTokenizer
from tokbin.tokenizer.loading import load_for_build
from tokbin.write.target import Decision, Target, builds_now

# What an append takes over from the build before it. The vocabulary is compared apart.
_MUST_MATCH = ("valid", "parse_special", "fewest_tokens")
_NOT_INHERITED = ("split", "shard_size", "unit_size")


class Request(NamedTuple):
    """The arguments of `build` that decide its plan. None in `settings` stands for a value not given."""

    inputs: Sequence[PathLike]
    tokenizer: object
    settings: Mapping[str, Any]
    engine: str = "auto"
    resume: bool = False
    overwrite: bool = False
    append: bool = False


def plan_build(
    target: Target, request: Request, reporter: Reporter
) -> tuple[Decision, LoadedTokenizer | None]:
    """The tokenizer is None if the source is finished and there was no need to load it."""
    source, replacing = target.source, False
    inputs, tokenizer, engine, appends = request.inputs, request.tokenizer, request.engine, request.append
    earlier = None  # the build whose settings and tokenizer need not be given again
    if request.resume and not inputs:
        earlier = target.latest_plan(request.settings.get("split"))
        if earlier.nonce:
            why, fix = "it was written from Python", "run that program again, with resume=True"
            raise ResumeError(Code.NOTHING_TO_RESUME, f"the build of {source} has no input files", why, fix)
        settings = Settings.given(request.settings, earlier.settings)
        if earlier not in target.unfinished and settings == earlier.settings and tokenizer is None:
            return Decision(earlier, is_published=True), None  # its inputs may be long gone
        inputs, engine, appends = (
            earlier.inputs,
            earlier.engine.name if engine == "auto" else engine,
            earlier.appends,
        )
        replacing = earlier in target.unfinished and any(earlier.base.values())
        reporter.note(Issue(Code.RESUMED, "info", f"resuming the build from {', '.join(earlier.inputs[:3])}"))
    elif appends and (
        builds := target.builds_of(Settings.given({"split": request.settings.get("split")}).split)
    ):
        earlier = read_plan(source, builds[-1])
        settings = _inherited(earlier.settings, request.settings)
    else:
        settings = Settings.given(request.settings)
    if earlier:
        earlier.check_known(source / earlier.name)
        tokenizer = stored_tokenizer(source, earlier) if tokenizer is None else tokenizer
    if not inputs:
        raise bad_argument("--from", None, "given, unless --resume goes on with a stopped build")
    if tokenizer is None:
        raise bad_argument("--tokenizer", None, "a tokenizer.json, its folder or a Hub id")

    found = discover(inputs, settings, source, _pinned_commits(target, inputs, settings, reporter))
    reporter.note(*found.issues)
    held = target.plans_of(settings.split) if appends else []
    found = _only_new(found, held) if held else found
    loaded = load_for_build(tokenizer, settings, engine)
    if not found.files:  # an append that finds nothing new
        return Decision(held[-1], is_published=True), loaded
    unit_size = settings.unit_size or unit_size_for(sum(file.size for file in found.files))
    wanted = replace(
        new_plan(target, replace(settings, unit_size=unit_size), loaded),
        inputs=found.given,
        roots=found.roots,
        files=found.files,
        units=plan_units(found.files, unit_size, settings),
        appends=appends,
        commits=found.commits or None,
    )
    return target.decide(
        wanted, resume=request.resume, overwrite=request.overwrite, replacing=replacing
    ), loaded


def new_plan(target: Target, settings: Settings, tokenizer: LoadedTokenizer) -> Plan:
    """As yet without inputs."""
    base = builds_now(target.meta, settings.splits)
    return Plan.new(settings, tokenizer.vocabulary, tokenizer.stored_files, tokenizer.engine_version, base)


def stored_tokenizer(source: Location, plan: Plan) -> TokenizerFiles:
    data, config = (
        read_tokenizer_file(source, plan, name) for name in (names.TOKENIZER, names.TOKENIZER_CONFIG)
    )
    return TokenizerFiles(
        plan.vocabulary.name, data, {"tokenizer_config.json": json.loads(config)}, is_stored=True
    )


def _pinned_commits(
    target: Target, inputs: Sequence[PathLike], settings: Settings, reporter: Reporter
) -> dict[str, str] | None:
    """Those of the unfinished build that this command began, whether it stopped or other tasks run it."""
    given = [str(hub) for hub in map(on_hub, inputs) if hub]
    for plan in target.unfinished:
        is_same = plan.settings == replace(settings, unit_size=settings.unit_size or plan.settings.unit_size)
        if plan.commits and is_same and list(filter(on_hub, plan.inputs)) == given:
            listed = ", ".join(f"{branch} at {commit[:10]}" for branch, commit in plan.commits.items())
            message = f"reading {listed}, as the unfinished build does; `tokbin clean` discards that build"
            reporter.note(Issue(Code.RESUMED, "info", message))
            return plan.commits
    return None


def _inherited(held: Settings, given: Mapping[str, Any]) -> Settings:
    held = replace(held, **{name: getattr(Settings, name) for name in _NOT_INHERITED})
    if given.get("split") == names.HOLDOUT_SPLIT:
        held = replace(held, valid=None)
    settings = Settings.given(given, held)
    for name in _MUST_MATCH:
        if (now := getattr(settings, name)) != (then := getattr(held, name)):
            what, why = f"cannot append with {flag(name)} {now}", f"the source was built with {then}"
            raise ResumeError(Code.CANNOT_APPEND, what, why, f"leave out {flag(name)}, or use --overwrite")
    return settings


def _only_new(found: Inputs, plans: list[Plan]) -> Inputs:
    """Refuses where a document might come in twice."""
    if any(plan.nonce for plan in plans):
        why = "the split was migrated or written from Python, so it is not known which files it holds"
        raise _refusal(why, "build the new files as a source of their own, and mix the two")
    held = {path: file for plan in plans for path, file in _by_path(plan.roots, plan.files)}
    listed = _by_path(found.roots, found.files)
    paths = {path for path, _ in listed}
    # Links are resolved only for the files that a plain comparison leaves over, since it is slow.
    unlisted = {str(locate(path).resolved()): file for path, file in held.items() if path not in paths}
    lookalikes = {sign: path for path, file in unlisted.items() for sign in _signs(file)}
    copies = {tuple(_signs(file)): path for path, file in held.items() if file.size}
    # There the version is a hash of the content, and a file that moved still exists in the old commit.
    contents = {file.version: path for path, file in held.items() if file.size and path.startswith("hf://")}
    new = []
    for path, file in listed:
        if old := held.get(path) or (unlisted.get(str(locate(path).resolved())) if unlisted else None):
            if old[2:] != file[2:]:
                raise _refusal(f"{path} has changed since the source took it", "put it back, or leave it out")
            continue
        if twin := copies.get(tuple(_signs(file))) or contents.get(file.version):
            raise _refusal(f"{path} seems to be {twin}, copied or moved", "leave it out")
        for sign in _signs(file):
            if (twin := lookalikes.get(sign)) and not on_hub(twin) and not locate(twin).stat():
                raise _refusal(f"{path} seems to be {twin}, moved", "move it back, or leave it out")
        new.append(file)
    return replace(found, files=new)


def _by_path(roots: list[str], files: list[InputFile]) -> list[tuple[str, InputFile]]:
    return [(path, file) for (path, _), file in zip(identities(roots, files), files, strict=True)]


def _signs(file: InputFile) -> list[tuple[int, str]]:
    """A rename keeps the version, and a copy keeps the name."""
    return [(file.size, file.version), (file.size, posixpath.basename(file.name))] if file.size else []


def _refusal(why: str, fix: str) -> ResumeError:
    return ResumeError(
        Code.CANNOT_APPEND, "cannot append without repeating documents", why, f"{fix}; or use --overwrite"
    )
