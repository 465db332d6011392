"""From the files, folders and globs that a user names to an ordered list of input files."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tokbin.errors import Code, DataError, Issue, bad_argument
from tokbin.format import file_types, names
from tokbin.format.plan import InputFile
from tokbin.format.settings import Settings
from tokbin.inputs import bystanders
from tokbin.inputs.doubts import doubts, some
from tokbin.inputs.listing import Listing, listing_of, matcher
from tokbin.storage import Entry, LocalPath, Location, PathLike, concurrently, locate

_OWN_FILE = re.compile(f"{names.BUILD_PATTERN.pattern}/|{re.escape(names.META)}")
_PACKED = re.compile(r"\.(gz|zst|zstd|bz2|xz|lz4|zip|tar|tgz|7z)$", re.IGNORECASE)

# These reasons are warnings, since the user probably meant the files to be read.
_INSIDE_TARGET = "inside the target"
_MAYBE_DATA = "of no known type, though they may be data"


@dataclass
class Inputs:
    given: list[str] = field(default_factory=list)
    roots: list[str] = field(default_factory=list)
    files: list[InputFile] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)


def discover(paths: Sequence[PathLike], settings: Settings, target: Location | None) -> Inputs:
    """Inputs keep the order given, and the files of each are sorted by path."""
    if settings.format not in (None, *file_types.FORMATS.values()):
        raise bad_argument(
            "--format", settings.format, "one of " + ", ".join(dict.fromkeys(file_types.FORMATS.values()))
        )
    inputs = Inputs()
    left_out: dict[str, list[str]] = defaultdict(list)
    seen: set[str] = set()
    roots: dict[str, int] = {}
    inside_target = f"{target.resolved()}/" if target else None
    pattern = settings.pattern
    wanted = matcher(pattern if "/" in pattern else f"**/{pattern}") if pattern else None

    for path, listing in zip(paths, concurrently(listing_of, paths), strict=True):
        root = str(listing.root)
        found_any = False
        visible = [] if listing.is_file else [each for each in listing.entries if not _is_hidden(each.name)]
        metadata = bystanders.metadata_among(listing.root, visible, settings)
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
        inputs.given.append(listing.given)

    inputs.roots = list(roots)
    for reason, files in left_out.items():
        message = f"left out {len(files):,} file(s), {reason}: {some(files)}"
        is_warning = reason in (_INSIDE_TARGET, _MAYBE_DATA)
        inputs.issues.append(
            Issue(Code.FILES_LEFT_OUT, "warning" if is_warning else "info", message, len(files))
        )
    inputs.issues += doubts(inputs.files, settings)
    return inputs


def _reason_to_leave_out(
    entry: Entry, wanted: Callable[[str], bool] | None, settings: Settings, metadata: set[str]
) -> str | None:
    name = entry.name
    if _is_hidden(name):
        return "hidden"
    if wanted and not wanted(name):
        return "not matching --pattern"
    if bystanders.is_bookkeeping(name) or name in metadata:
        return "about the data"
    if wanted:
        return None
    if bystanders.is_cached_copy(name):
        return "cached by `datasets`"
    if bystanders.is_note(name):
        return "about the data"
    if settings.format is None and file_types.format_of(name) is None:
        is_dangling_link = not entry.version
        may_be_data = is_dangling_link or entry.size > 10 << 20 or _PACKED.search(name)
        return _MAYBE_DATA if may_be_data else "of no known type"
    return None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or "/." in name


def _check_format(path: str, name: str, settings: Settings) -> None:
    if settings.format is None and file_types.format_of(name) is None:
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
    if isinstance(location := locate(path), LocalPath) and location.public.is_fifo():
        why, fix = "it is a pipe, which can be neither split nor resumed", "write the stream to a file first"
    elif listing.entries:
        why = f"all of its files were left out: {some(sorted(entry.name for entry in listing.entries))}"
        fix = f"tokbin looks for {', '.join(file_types.FORMATS)}; choose others with --pattern and --format"
    return DataError(Code.NO_INPUT, f"no input files in {path}", why, fix)
