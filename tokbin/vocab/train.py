"""`tokbin.train_tokenizer`: count what is left to count, merge, publish."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokbin import native
from tokbin.errors import Code, ConfigError, Issue, bad_argument, needs_extra
from tokbin.format import records
from tokbin.format.run_files import LastRun
from tokbin.format.settings import Settings, parse_size
from tokbin.install_hints import kernel_fix
from tokbin.native.pipeline import Family
from tokbin.native.training import Merger
from tokbin.progress import Observer, Reporter
from tokbin.storage import Location, PathLike, as_list, locate
from tokbin.version import __version__
from tokbin.vocab.checkpoint import Checkpoint
from tokbin.vocab.merging import MAX_GROWTH, Goal, learn
from tokbin.vocab.plan import CountPlan, parse_sample
from tokbin.write.executors.execution import STALL_SECONDS, Execution

with needs_extra("build", "training a vocabulary"):
    from tokbin.inputs.discovery import discover
    from tokbin.tokenizer.formats.split_patterns import NAMES, family_of
    from tokbin.tokenizer.recognition.patterns import PATTERNS
    from tokbin.vocab import output
    from tokbin.vocab.counting import count
    from tokbin.vocab.tokenizer_files import checked_specials, files_of
    from tokbin.write import faults

DEFAULT_FAMILY = "cl100k"
INPUT_SETTINGS = ("field", "pattern", "format", "separator", "encoding", "keep_crlf", "quoting", "unit_size")


@dataclass(frozen=True)
class TrainResult:
    path: Path | str
    checkpoint: Path | str
    vocab_size: int
    n_internal: int  # tokens that merges use, and that have no id
    min_exposure: int | None  # the threshold, where it is pruned
    n_text_bytes: int  # that were counted
    n_pieces: int  # distinct
    executor: str | None  # None where the checkpoint had all the counts
    issues: tuple[Issue, ...]
    seconds: float


def train_tokenizer(
    out: PathLike,
    inputs: PathLike | Iterable[PathLike],
    vocab_size: int,
    *,
    split_pattern: str | None = None,
    special_tokens: str | Iterable[str] = ("<|endoftext|>",),
    prune: float | None = None,
    min_exposure: int | None = None,
    max_growth: float = MAX_GROWTH,
    sample: float | str | None = None,
    checkpoint: PathLike | None = None,
    overwrite: bool = False,
    executor: str = "auto",
    workers: int | None = None,
    address: str | None = None,
    stall_seconds: float = STALL_SECONDS,
    max_skipped: float | None = None,
    max_record: int | str | None = None,
    strict: bool = False,
    observer: Observer | None = None,
    **settings: Any,
) -> TrainResult:
    """Trains byte-level BPE, or with `prune` or `min_exposure` Pruned BPE, into the folder `out`.

    `vocab_size` counts the bytes, the visible tokens and the special tokens. The counts are kept in
    `checkpoint`, by default beside `out`: calling this again resumes, and with `inputs=()` the checkpoint's
    own inputs and settings are taken. `settings` are those of `build` for its input, such as `field="body"`.
    `observer` is called with each `Progress` and `Issue`.
    """
    began = time.monotonic()
    execution, reporter = Execution(executor, workers, address, stall_seconds), Reporter(observer, strict)
    specials = checked_specials(special_tokens)
    goal = Goal(vocab_size, len(specials), prune, min_exposure, max_growth)
    faults.check_limit(max_skipped)
    longest = None if max_record is None else parse_size("--max-record", max_record)
    if unknown := settings.keys() - INPUT_SETTINGS:
        raise bad_argument("a setting", min(unknown), f"one of {', '.join(INPUT_SETTINGS)}")
    if not native.AVAILABLE:
        why, fix = "tokbin was installed without it", kernel_fix()
        raise ConfigError(Code.NO_KERNEL, "training a vocabulary needs the kernel", why, fix)
    folder = locate(out)
    output.check_free(folder, overwrite)
    stored = Checkpoint(_checkpoint_path(folder, checkpoint))

    paths = as_list(inputs)
    wanted = _plan(paths, settings, split_pattern, parse_sample(sample), stored, folder, reporter)
    plan = stored.choose(wanted, may_replace=overwrite and bool(paths))
    reporter.check_strict()

    # With no inputs named, this goes on from an earlier run, and so with its limits.
    last = LastRun() if paths else LastRun.read(stored.path / plan.name)
    limit = last.max_skipped if max_skipped is None else float(max_skipped)
    run, family = LastRun(time.time(), limit, longest or last.max_record), _family(plan.family)
    counted = count(plan, family, stored, run, execution, reporter)
    merges = learn(Merger(counted.pieces, counted.counts), goal, reporter)
    record = {
        "tokbin": __version__,
        "vocab_size": int(vocab_size),
        "split_pattern": family,
        "min_exposure": merges.threshold,
        "text_bytes": counted.n_text_bytes,
        "distinct_pieces": len(counted.pieces),
    }
    files = files_of(merges, family, specials, reporter) | {output.RECORD: records.dump(record)}
    output.publish(folder, files, overwrite)
    return TrainResult(
        path=folder.public,
        checkpoint=stored.path.public,
        vocab_size=int(vocab_size),
        n_internal=merges.is_visible.count(False),
        min_exposure=merges.threshold,
        n_text_bytes=counted.n_text_bytes,
        n_pieces=len(counted.pieces),
        executor=counted.executor,
        issues=tuple(reporter.issues),
        seconds=time.monotonic() - began,
    )


def _checkpoint_path(out: Location, given: PathLike | None) -> Location:
    """Never inside the tokenizer's folder: that gets published, and the counts spell out the text's words."""
    out = out.resolved()
    path = (out.parent / f"{out.name}.checkpoint" if given is None else locate(given)).resolved()
    if _is_within(str(path), out):
        raise bad_argument("--checkpoint", str(path), f"a folder outside {out}")
    return path


def _plan(
    paths: list[PathLike],
    settings: dict[str, Any],
    split_pattern: str | None,
    sample: float | None,
    stored: Checkpoint,
    out: Location,
    reporter: Reporter,
) -> CountPlan:
    if not paths:  # what is given again is laid over the stored plan, so that a difference can be named
        old = stored.only_plan()
        chosen, family = Settings.given(settings, old.settings), _family(split_pattern or old.family)
        return CountPlan.of(old.roots, old.files, chosen, family, sample or old.sample)
    chosen, family = Settings.given(settings), _family(split_pattern or DEFAULT_FAMILY)
    found = discover(paths, chosen, stored.path)
    reporter.note(*found.issues)
    out = out.resolved()
    files = [file for file in found.files if not _is_within(f"{found.roots[file.root]}/{file.name}", out)]
    return CountPlan.of(found.roots, files, chosen, family, sample)


def _family(name: str) -> Family:
    family = family_of(name) if name in NAMES else None
    if family not in PATTERNS:
        raise bad_argument("--split-pattern", name, f"one of {', '.join(PATTERNS)}")
    return family


def _is_within(path: str, folder: Location) -> bool:
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")
