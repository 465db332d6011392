"""A source's tokens, laid out for another trainer. docs/moving.md describes the layouts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tokbin.errors import Code, ConfigError, Issue, bad_argument
from tokbin.export.datatrove import Datatrove
from tokbin.export.folder import Folder
from tokbin.export.layout import Layout, cannot_export
from tokbin.export.llmc import Llmc
from tokbin.export.megatron import Megatron
from tokbin.export.nanogpt import NanoGpt
from tokbin.export.olmo import Olmo
from tokbin.export.split import Split
from tokbin.format.meta import Meta, read_meta
from tokbin.progress import Observer, Reporter
from tokbin.read.arguments import whole
from tokbin.read.shards import Shards
from tokbin.storage import Location, PathLike, locate

__all__ = ["ExportResult", "export_source"]

LAYOUTS: dict[str, type[Layout]] = {
    layout.name: layout for layout in (Megatron, Llmc, NanoGpt, Datatrove, Olmo)
}


@dataclass(frozen=True)
class ExportResult:
    path: Path | str
    format: str
    dtype: str
    splits: list[str]
    n_items: int
    n_docs: int
    files: list[str]  # relative to path
    issues: list[Issue]


def export_source(
    source: PathLike,
    out: PathLike,
    format: str,
    *,
    split: str | None = None,
    shuffle: int | None = None,
    overwrite: bool = False,
    strict: bool = False,
    observer: Observer | None = None,
) -> ExportResult:
    """Writes one split, or all, into the folder `out`. `shuffle` is a seed for the order of the documents."""
    if format not in LAYOUTS:
        raise bad_argument("--format", format, f"one of {', '.join(LAYOUTS)}")
    seed = None if shuffle is None else whole("--shuffle", shuffle, 0)
    origin, target, reporter = locate(source), locate(out), Reporter(observer, strict)
    meta = read_meta(origin)
    chosen = _choose_splits(origin, meta, split, reporter)
    n_items = sum(int(shards.tokens.sum()) for shards in chosen)
    done = 0

    def advance(tokens: int) -> None:
        nonlocal done
        done += tokens
        reporter.advance(done * meta.vocabulary.width, n_items * meta.vocabulary.width)

    splits = [Split(shards, meta.vocabulary.dtype, seed, advance) for shards in chosen]
    layout = LAYOUTS[format](origin, meta, reporter)
    layout.check(splits)
    folder = Folder(target, layout.suffixes, overwrite, reporter)
    reporter.check_strict()

    advance(0)
    with folder:
        for each in splits:
            layout.write(each, folder)
        summary = {"format": format, "dtype": layout.dtype, "shuffle": seed, "vocabulary": meta.vocabulary}
        files = folder.publish({**summary, "splits": {each.name: each.summary for each in splits}})
    names, n_docs = [each.name for each in splits], sum(each.n_docs for each in splits)
    return ExportResult(target.public, format, layout.dtype, names, n_items, n_docs, files, reporter.issues)


def _choose_splits(source: Location, meta: Meta, wanted: str | None, reporter: Reporter) -> list[Shards]:
    if wanted is not None and wanted not in meta.splits:
        why, fix = f"it has {', '.join(meta.splits)}", "pass one of those as --split"
        raise ConfigError(Code.NO_SUCH_SPLIT, f"{source} has no split {wanted!r}", why, fix)
    chosen = []
    for name in [wanted] if wanted else meta.splits:
        shards = Shards(source, name, meta.builds_of(name))
        if shards.tokens.any():
            chosen.append(shards)
        else:
            reporter.note(Issue(Code.EXPORT_REMARK, "warning", f"the split {name} is empty, and is left out"))
    if not chosen:
        raise cannot_export(source, "there are no tokens to write", "choose a split that has documents")
    return chosen
