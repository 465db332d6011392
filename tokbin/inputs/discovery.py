"""From the files, folders and globs that a user names to an ordered list of input files."""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from tokbin.errors import Code, DataError, Issue, bad_argument
from tokbin.format import file_types, names
from tokbin.format.plan import InputFile
from tokbin.format.settings import Settings
from tokbin.inputs.reader import FilePart, read_part
from tokbin.storage import Entry, Location, PathLike, concurrently, locate

if TYPE_CHECKING:
    from tokbin.storage.hub import HubPath

_OWN_FILE = re.compile(f"{names.BUILD_PATTERN.pattern}/|{re.escape(names.META)}")
_PACKED = re.compile(r"\.(gz|zst|zstd|bz2|xz|lz4|zip|tar|tgz|7z)$", re.IGNORECASE)

_UNMATCHED = "not matching --pattern"
# These reasons are warnings, since the user probably meant the files to be read.
_INSIDE_TARGET = "inside the target"
_MAYBE_DATA = "of no known type, though they may be data"
_MAGIC = re.compile(r"[*?\[]")

_NOTES = re.compile(
    r"(^|/)(([^/]*[._-])?readme([._-][a-z]{2})?|licen[cs]e|notice|citation|copying|changelog|requirements"
    r"|(md5|sha\d+|check)sums?)(\.[a-z]+)?$",
    re.IGNORECASE,
)
_BOOKKEEPING = re.compile(
    r"(^|/)(_(SUCCESS|metadata|common_metadata|(started|committed)_\w+)$|(_temporary|_delta_log|__MACOSX)/)"
    r"|\.crc$|\.checkpoint/[0-9a-f]{16}/"
)
_METADATA = re.compile(
    r"(^|/)(dataset[_-]?(dict|card)|state|index|config|croissant|summary|mix|training|tokenizer(_config)?"
    r"|([^/]*[._-])?(meta|metadata|infos?|stats|statistics|manifest|schema))\.json$",
    re.IGNORECASE,
)
_LARGEST_METADATA = 16 << 20
_DATASETS_CACHE = re.compile(r"(^|/)cache-[0-9a-f]{16}[^/]*\.arrow$")  # mapped copies of the data beside them

# A folder's whole name, or the word of a file's name that comes before its number or extension.
_SPLIT = r"(?:^|/)(?:{0})/|(?:^|[/._-])(?:{0})(?:[._-]?\d[^/]*|(?:\.\w+)+)$"
_TRAIN, _HELD_OUT = (re.compile(_SPLIT.format(words)) for words in ("train", "test|val|valid|validation|dev"))


@dataclass
class Inputs:
    given: list[str] = field(default_factory=list)
    roots: list[str] = field(default_factory=list)
    files: list[InputFile] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # left out by --pattern
    commits: dict[str, str] = field(default_factory=dict)  # as `Plan.commits`

    def whole(self, file: InputFile) -> FilePart:
        return FilePart(locate(self.roots[file.root]) / file.name, file.size, file.version, 0, file.size)


def discover(
    paths: Sequence[PathLike],
    settings: Settings,
    target: Location | None,
    commits: Mapping[str, str] | None = None,
) -> Inputs:
    """Inputs keep the order given, and the files of each are sorted by path.

    A branch on the Hub is read at the commit that `commits` has for it, or else at its latest.
    """
    if settings.format not in (None, *file_types.FORMATS.values()):
        raise bad_argument(
            "--format", settings.format, "one of " + ", ".join(dict.fromkeys(file_types.FORMATS.values()))
        )
    inputs = Inputs(commits=dict(commits or {}))
    left_out: dict[str, list[str]] = defaultdict(list)
    seen: set[str] = set()
    roots: dict[str, int] = {}
    inside_target = f"{target.resolved()}/" if target else None
    wanted = matches_pattern(settings.pattern) if settings.pattern else None

    pinned = [hub.pinned(inputs.commits) if (hub := on_hub(path)) else path for path in paths]
    for path, listing in zip(paths, concurrently(listing_of, pinned), strict=True):
        root = str(listing.root)
        found_any = False
        visible = [] if listing.is_file else [each for each in listing.entries if not _is_hidden(each.name)]
        metadata = _metadata_among(listing.root, visible, settings)
        for entry in sorted(listing.entries):
            real_path = entry.real_path or f"{root.rstrip('/')}/{entry.name}"
            if inside_target is None or not real_path.startswith(inside_target):
                reason = None if listing.is_file else _reason_to_leave_out(entry, wanted, settings, metadata)
            elif _OWN_FILE.match(real_path, len(inside_target)):
                continue
            else:
                reason = _INSIDE_TARGET
            if reason is None:
                found_any = True
                _check_format(real_path, entry.name, settings)
                reason = "named twice" if real_path in seen else None
            if reason:
                left_out[reason].append(entry.name)
            else:
                seen.add(real_path)
                number = roots.setdefault(root, len(roots))
                inputs.files.append(InputFile(number, entry.name, entry.size, entry.version))
        if not found_any:
            raise _no_input(path, listing)
        inputs.given.append(str(on_hub(path) or listing.given))

    inputs.roots, inputs.unmatched = list(roots), left_out.get(_UNMATCHED, [])
    for reason, files in left_out.items():
        message = f"left out {len(files):,} file(s), {reason}: {some(files)}"
        is_warning = reason in (_INSIDE_TARGET, _MAYBE_DATA)
        inputs.issues.append(
            Issue(Code.FILES_LEFT_OUT, "warning" if is_warning else "info", message, len(files))
        )
    inputs.issues += _warnings(inputs.files, settings)
    return inputs


def on_hub(path: PathLike) -> HubPath | None:
    return cast("HubPath", locate(path)) if str(path).lower().startswith("hf://") else None


def _reason_to_leave_out(
    entry: Entry, wanted: Callable[[str], bool] | None, settings: Settings, metadata: set[str]
) -> str | None:
    name = entry.name
    if _is_hidden(name):
        return "hidden"
    if wanted and not wanted(name):
        return _UNMATCHED
    if _BOOKKEEPING.search(name) or name in metadata:
        return "about the data"
    if wanted:
        return None
    if _DATASETS_CACHE.search(name):
        return "cached by `datasets`"
    if _NOTES.search(name) and file_types.format_of(name) in (None, "text"):
        return "about the data"
    if settings.format is None and file_types.format_of(name) is None:
        is_dangling_link = not entry.version
        may_be_data = is_dangling_link or entry.size > 10 << 20 or _PACKED.search(name)
        return _MAYBE_DATA if may_be_data else "of no known type"
    return None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or "/." in name


def _check_format(path: str, name: str, settings: Settings) -> None:
    if settings.format is None and file_types.format_of(name) is None and not file_types.may_be_archive(name):
        raise DataError(
            Code.UNKNOWN_FORMAT,
            f"cannot tell the format of {path}",
            f"its name ends in none of {', '.join(file_types.FORMATS)}",
            "say what it is with --format",
        )


def _no_input(path: PathLike, listing: Listing) -> DataError:
    why, fix = (
        "nothing there matches, or it does not exist",
        "check --from; quote a glob to keep it from the shell",
    )
    if locate(path).is_pipe():
        why, fix = "it is a pipe, which can be neither split nor resumed", "write the stream to a file first"
    elif listing.entries:
        why = f"all of its files were left out: {some(sorted(entry.name for entry in listing.entries))}"
        fix = f"tokbin looks for {', '.join(file_types.FORMATS)}; choose others with --pattern and --format"
    return DataError(Code.NO_INPUT, f"no input files in {path}", why, fix)


@dataclass(frozen=True)
class Listing:
    given: str
    root: Location
    entries: list[Entry]
    is_file: bool = False


def listing_of(path: PathLike) -> Listing:
    """The files that one path stands for, be it a file, a folder or a glob."""
    location = locate(path)
    if entry := location.stat():
        folder = location.parent.resolved()
        return Listing(str(folder / entry.name), folder, [entry], is_file=True)
    entries = list(location.walk())  # tried first, since a folder may have brackets in its name
    if entries or not _MAGIC.search(str(location)):
        return Listing(str(location.resolved()), location.resolved(), entries)

    parts: list[str] = []
    while _MAGIC.search(str(location)) and location.parent != location and not any(location.walk()):
        parts.insert(0, location.name)
        location = location.parent
    root, glob = location.resolved(), "/".join(parts)
    matches = matcher(glob)
    # As in a shell, a glob may match folders, and then stands for all that they hold.
    ends_in_file_type = file_types.format_of(glob) is not None or file_types.looks_compressed(glob)
    depth = len(parts) if ends_in_file_type and "**" not in parts else None
    entries = [entry for entry in root.walk(_MAGIC.split(glob)[0], depth) if matches(entry.name)]
    return Listing(str(root / glob), root, entries)


def matches_pattern(pattern: str) -> Callable[[str], bool]:
    """One without a slash is for names at any depth."""
    return matcher(pattern if "/" in pattern else f"**/{pattern}")


def matcher(glob: str) -> Callable[[str], bool]:
    """Whether a relative path, or a folder above it, matches. `*` stays within a name; `**` spans folders."""
    steps = [None if part == "**" else re.compile(fnmatch.translate(part)) for part in glob.split("/")]

    def matches(parts: list[str], step: int) -> bool:
        if step == len(steps):
            return True
        if (pattern := steps[step]) is None:
            return any(matches(parts[skipped:], step + 1) for skipped in range(len(parts)))
        return bool(parts and pattern.match(parts[0])) and matches(parts[1:], step + 1)

    return lambda name: matches(name.split("/"), 0)


def _metadata_among(root: Location, entries: list[Entry], settings: Settings) -> set[str]:
    """A name only makes a file suspect, since data may be called high_school_statistics.json."""
    suspects = [
        entry for entry in entries if entry.size <= _LARGEST_METADATA and _METADATA.search(entry.name)
    ]

    def holds_text(entry: Entry) -> bool:
        part = FilePart(root / entry.name, entry.size, entry.version, 0, entry.size)
        with suppress(DataError), closing(read_part(part, settings)) as batches:
            return any(len(records.fields[0].joined) for records in batches)
        return False

    is_json = (settings.format or "json").startswith("json")
    found = concurrently(holds_text, suspects) if is_json else [False] * len(suspects)
    metadata = {entry.name for entry, is_data in zip(suspects, found, strict=True) if not is_data}
    # Where there is nothing else, reading them says best what is wrong.
    has_data = any(
        file_types.format_of(entry.name, settings) and entry.name not in metadata for entry in entries
    )
    return metadata if has_data else set()


def _warnings(files: list[InputFile], settings: Settings) -> Iterator[Issue]:
    """What the list of files suggests has gone wrong."""
    by_format = defaultdict(list)
    for file in files:
        by_format[file_types.format_of(file.name, settings)].append(file.name)
    if len(by_format) > 1:
        listed = "; ".join(f"{len(names):,} {kind} ({some(names)})" for kind, names in by_format.items())
        yield Issue(Code.MIXED_FILES, "info", f"reading files of several formats: {listed}")

    # An empty text file is an empty record, and is counted as one.
    if empty := [
        file.name for file in files if not (file.size or file_types.is_one_document(file.name, settings))
    ]:
        message = f"{len(empty):,} file(s) are empty, as a failed download leaves them: {some(empty)}"
        yield Issue(Code.EMPTY_FILES, "warning", message, len(empty))

    training = {file.root for file in files if "train" in file.name and _TRAIN.search(file.name)}
    if held_out := [file.name for file in files if file.root in training and _HELD_OUT.search(file.name)]:
        message = (
            f"{len(held_out):,} file(s) seem to be held out ({some(held_out)}), but are read with the "
            "training files; choose with --pattern, or name each part in a --from of its own"
        )
        yield Issue(Code.MIXED_FILES, "warning", message, len(held_out))


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
