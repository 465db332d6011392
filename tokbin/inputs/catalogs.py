"""Folders that say which of their files count: Hub caches, saved datasets, dataset cards and tables."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tokbin.errors import Code, DataError, Issue, needs_extra
from tokbin.inputs import tables
from tokbin.inputs.listing import MAGIC, Listing, matcher, some
from tokbin.storage import Location, concurrently

MOST_CARDS = 64  # a corpus of code has a README in every folder
LARGEST_CATALOG = 16 << 20

_SNAPSHOT = re.compile(r"((?:.*/)?)snapshots/([^/]+)/")
_COMMIT = re.compile(r"[0-9a-f]{40}")


class Choice(NamedTuple):
    left_out: dict[str, str]  # the reason for each name
    issues: list[Issue]


def hub_caches(listing: Listing) -> dict[str, set[str]]:
    """The snapshots of each folder that is laid out as the Hub's cache."""
    found = defaultdict(set)
    for entry in listing.entries:
        if "snapshots/" in entry.name and (match := _SNAPSHOT.match(entry.name)):
            found[match[1]].add(match[2])
    if not found:
        return {}
    refs = {entry.name for entry in listing.entries if entry.name.endswith("refs/main")}
    return {
        folder: commits
        for folder, commits in found.items()
        if f"{folder}refs/main" in refs or all(map(_COMMIT.fullmatch, commits))
    }


def choose(listing: Listing, data: list[str]) -> Choice:
    """Which of these sorted names the folder itself disowns. Raises where that is not certain."""
    folder = _Folder(listing, data)
    for cache, commits in hub_caches(listing).items():
        folder.follow_ref(f"{cache}snapshots/", commits, listing.root / f"{cache}refs/main")
    if listing.root.name == "snapshots":
        commits = {name.partition("/")[0] for name in data}
        if all(map(_COMMIT.fullmatch, commits)):
            folder.follow_ref("", commits, listing.root.parent / "refs/main")
    folder.follow_tables()
    folder.follow_saved_datasets()
    folder.follow_cards()
    return folder.choice


def removed_from_tables(listing: Listing, chosen: list[str]) -> Iterator[Issue]:
    """Warns of the files that a glob or a pattern chose, though their table's log disowns them."""
    if not any(name.endswith(".parquet") for name in chosen):
        return
    if listing.glob and not str(listing.root).startswith("hf://"):  # the Hub counts every call
        log = listing.root.walk("_delta_log/")
        listing = replace(
            listing, entries=list({each.name: each for each in (*listing.entries, *log)}.values())
        )
    folder = _Folder(listing, chosen)
    with suppress(DataError):  # choosing is the way to read a table whose log is unclear
        folder.follow_tables()
    reasons = folder.choice.left_out
    if removed := [name for name in chosen if name in reasons and name.endswith(".parquet")]:
        message = (
            f"{len(removed):,} file(s) are {reasons[removed[0]]}, but are read: {some(removed)}; to read "
            "only the live files, name the table's folder, with no glob and no --pattern"
        )
        yield Issue(Code.UNCLEAR_FOLDER, "warning", message, len(removed))


class _Folder:
    """A subfolder goes by its prefix: its name with a slash at the end, or nothing for the root."""

    def __init__(self, listing: Listing, data: list[str]) -> None:
        self.root, self.entries, self.data = listing.root, listing.entries, data
        self.choice = Choice({}, [])

    def below(self, prefix: str) -> list[str]:
        start, stop = (bisect_left(self.data, prefix + end) for end in ("", "\U0010ffff"))
        return [name for name in self.data[start:stop] if name not in self.choice.left_out]

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        self.choice.left_out.update(dict.fromkeys(names, reason))

    def warn(self, code: Code, message: str, count: int) -> None:
        self.choice.issues.append(Issue(code, "warning", message, count))

    def keep_only(self, prefix: str, among: list[str], named: Iterable[str], catalog: str) -> None:
        kept = {prefix + name for name in named}
        self.leave_out(set(among) - kept, f"not named by {catalog}")
        if absent := sorted(kept.difference(among)):
            message = f"{len(absent):,} file(s) that {catalog} names are missing: {some(absent)}"
            self.warn(Code.FILES_MISSING, message, len(absent))

    def side_files(self, name: str, most: int | None = None) -> Iterator[tuple[str, bytes]]:
        """The prefix and content of those of this name that have data below them, from the top down."""
        prefixes = [
            entry.name.removesuffix(name)
            for entry in self.entries
            if entry.name.endswith(name) and entry.version and entry.size <= LARGEST_CATALOG
        ]
        prefixes = [each for each in prefixes if each[-1:] in ("", "/") and self.below(each)]
        prefixes = sorted(prefixes, key=lambda each: (each.count("/"), each))[:most]
        contents = concurrently(lambda prefix: (self.root / (prefix + name)).read(), prefixes)
        return zip(prefixes, contents, strict=True)

    def follow_ref(self, prefix: str, commits: set[str], ref: Location) -> None:
        files = {commit: names for commit in sorted(commits) if (names := self.below(f"{prefix}{commit}/"))}
        if len(files) < 2:
            return
        main = ref.read().decode(errors="replace").strip() if ref.stat() else None
        if main not in files:
            why = f"it is a Hub cache with {len(files)} snapshots of data, and refs/main names none of them"
            raise self.unclear(prefix, why, f"name one, as in --from {self.root / (prefix + min(files))}")
        held = {name[len(prefix) :].partition("/")[2] for name in files.pop(main)}
        others = [name for names in files.values() for name in names]
        self.leave_out(others, "in a snapshot that refs/main does not name")
        # Downloads on different days leave each file under the commit of its day.
        if only := [name for name in others if name[len(prefix) :].partition("/")[2] not in held]:
            message = f"{len(only):,} file(s) are only in older snapshots, and are not read: {some(only)}"
            self.warn(Code.FILES_LEFT_OUT, f"{message}; to read one, name it in --from", len(only))

    def follow_tables(self) -> None:
        marks = {"_delta_log/": "Delta", ".hoodie/": "Hudi", "metadata/": "Iceberg"}
        logs = defaultdict(list)
        for mark in marks:
            for name in [entry.name for entry in self.entries if mark in entry.name]:
                prefix, _, rest = name.partition(mark)
                if prefix[-1:] in ("", "/"):
                    logs[prefix, mark].append(rest)
        for (prefix, mark), log in sorted(logs.items()):
            among = [name for name in self.below(prefix) if name.endswith(".parquet")]
            if not among:
                continue
            kind, folder = marks[mark], self.root / (prefix + mark[:-1])
            try:
                live = tables.READERS[kind](folder, log, [name[len(prefix) :] for name in among])
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                why = str(error) if isinstance(error, tables.UnclearError) else "its log is damaged"
                fix = "export the table to plain Parquet; or read every file with --pattern '*.parquet'"
                raise self.unclear(prefix, f"it is a table of {kind}, and {why}", fix) from None
            if live is not None:
                self.keep_only(prefix, among, live, f"the {kind} log")
                self.leave_out((prefix + mark + name for name in log), "about the data")

    def follow_saved_datasets(self) -> None:
        """`save_to_disk` leaves the files of an earlier save where they are."""
        states = {}
        for prefix, content in self.side_files("state.json"):
            with suppress(ValueError, LookupError, TypeError):  # another program's state.json
                states[prefix] = [str(file["filename"]) for file in json.loads(content)["_data_files"]]
        for prefix, content in self.side_files("dataset_dict.json"):
            with suppress(ValueError, LookupError, TypeError):
                splits = {f"{prefix}{split}/" for split in json.loads(content)["splits"]}
                for each in states.keys() - splits:
                    if each.startswith(prefix) and each[len(prefix) :].count("/") == 1:
                        self.leave_out(self.below(each), "not named by dataset_dict.json")
        for prefix, named in states.items():
            beside = [name for name in self.below(prefix) if "/" not in name[len(prefix) :]]
            if among := [name for name in beside if name.endswith(".arrow")]:
                self.keep_only(prefix, among, named, "state.json")

    def follow_cards(self) -> None:
        for prefix, content in self.side_files("README.md", MOST_CARDS):
            configs = _configs_of(content)
            files = {each.name: found for each in configs if (found := self.matching(prefix, each.globs))}
            if not files:
                continue
            name = max(files, key=lambda each: len(files[each]))
            if not all(each <= files[name] for each in files.values()):
                defaults = [each.name for each in configs if each.is_default and each.name in files]
                if not defaults:
                    glob = next(each.globs[0] for each in configs if each.name == name)
                    why = f"its card has {len(files):,} configs ({some(list(files))}), and no default is here"
                    fix = f"choose one, as in --pattern '{prefix}{glob}', or read all with --pattern '*'"
                    raise self.unclear(prefix, why, fix)
                name = defaults[0]
            if others := [each for each in self.below(prefix) if each not in files[name]]:
                self.leave_out(others, f"outside the config {name!r} of the dataset card")
                message = f"reading only the config {name!r} that {prefix}README.md names, and not "
                self.warn(Code.FILES_LEFT_OUT, f"{message}{some(others)}; --pattern chooses", len(others))

    def matching(self, prefix: str, globs: list[str]) -> set[str]:
        found = set()
        for glob in globs:
            matches = _card_matcher(glob)
            near = self.below(prefix + MAGIC.split(glob)[0])
            found |= {name for name in near if matches(name[len(prefix) :])}
        return found

    def unclear(self, prefix: str, why: str, fix: str) -> DataError:
        folder = f"{self.root}/{prefix}".rstrip("/")
        return DataError(Code.UNCLEAR_FOLDER, f"cannot tell which files of {folder} count", why, fix)


class _Config(NamedTuple):
    name: str
    globs: list[str]
    is_default: bool


def _configs_of(card: bytes) -> list[_Config]:
    header = re.match(rb"(?:\xef\xbb\xbf)?\s*---\s*?\n(.*?)\n---", card, re.DOTALL)
    if not header or b"configs" not in header[1]:
        return []
    with needs_extra("build", "reading a dataset card"):
        import yaml  # type: ignore[import-untyped]

    configs = []
    with suppress(yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError):  # nor can the Hub
        for each in yaml.load(header[1], getattr(yaml, "CSafeLoader", yaml.SafeLoader))["configs"]:
            name, folder = str(each.get("config_name", "default")), each.get("data_dir") or ""
            globs = [f"{folder.rstrip('/')}/{glob}" for glob in _globs_in(each.get("data_files") or "**")]
            globs = [re.sub(r"^(\.?/)+", "", glob).rstrip("/") for glob in globs]
            configs.append(_Config(name, globs, bool(each.get("default", name == "default"))))
    return configs


def _globs_in(value: Any) -> list[str]:
    """`data_files` is a glob, a list of them, or a list of splits with a `path` of either kind."""
    if isinstance(value, dict):
        return _globs_in(value.get("path") or list(value.values()))
    return [value] if isinstance(value, str) else [glob for each in value for glob in _globs_in(each)]


def _card_matcher(glob: str) -> Callable[[str], bool]:
    """Cards also write `**.parquet`, for any depth."""
    return matcher(re.sub(r"(^|/)\*\*(?=[^/])", r"\1**/*", glob))
