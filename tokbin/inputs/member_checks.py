"""The checks on a folder's names, for the members of archives, whose names are known only once read."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tokbin.errors import Code, Issue
from tokbin.format import file_types, names
from tokbin.format.manifest import MEMBER_REPEATED, ShardManifest
from tokbin.format.plan import Plan, read_checked
from tokbin.format.skips import Member
from tokbin.inputs import folder_checks
from tokbin.inputs.listing import matches_pattern, some
from tokbin.storage import Location

MOST_NAMES = 1 << 20  # each archive that starts within these is checked, up to as many of its own

_CATALOG = re.compile(
    r"(^|/)(?:(?P<arrow>state\.json|dataset_dict\.json)$|refs/main$"
    r"|(?P<parquet>_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$))"
)


def member_issues(folder: Location, plan: Plan, manifests: Iterable[ShardManifest]) -> Iterator[Issue]:
    """Each archive counts as a folder of its own."""
    read: dict[int, list[str]] = defaultdict(list)
    catalogs: dict[tuple[int, str], str] = {}  # by archive, and the format of the files that it lists
    n_names = 0
    for file, member in _members(folder, plan, manifests):
        if member.counted in ("", MEMBER_REPEATED):
            if len(read[file]) < MOST_NAMES if file in read else n_names < MOST_NAMES:
                read[file].append(member.name)
                n_names += 1
        elif found := _CATALOG.search(member.name):
            catalogs.setdefault((file, found.lastgroup or ""), member.name)

    settings, paths = plan.settings, {file: plan.path_of(plan.files[file]) for file in read}
    wanted = matches_pattern(settings.pattern) if settings.pattern else None

    def is_wanted(path: str) -> bool:
        steps = path.split("/")
        return not wanted or any(wanted("/".join(steps[start:])) for start in range(len(steps)))

    records = [
        f"{paths[file]}/{name}"
        for file, members in read.items()
        for name in members
        if folder_checks.is_shard(name) or not file_types.is_one_document(name, settings)
    ]
    yield from folder_checks.shard_issues(records, is_wanted)
    yield from folder_checks.held_out_files(
        [(file, f"{plan.files[file].name}/{name}") for file, members in read.items() for name in members]
    )
    if ignored := [
        f"{paths[file]}/{catalog}"
        for (file, kind), catalog in catalogs.items()
        if any(not kind or file_types.format_of(name) == kind for name in read.get(file, ()))
    ]:
        message = (
            f"an archive holds a catalog of the files that count, which was not followed ({some(ignored)}), "
            "so stale files may have been read; unpack the archive, and build from its folder"
        )
        yield Issue(Code.UNCLEAR_FOLDER, "warning", message, len(ignored))


def _members(
    folder: Location, plan: Plan, manifests: Iterable[ShardManifest]
) -> Iterator[tuple[int, Member]]:
    """Each with its archive's number in the plan."""
    for manifest in manifests:
        if stored := manifest.files.get(name := names.members_file(manifest.shard)):
            first = plan.units[names.unit_of(manifest.shard)].first_file
            for line in read_checked(folder / name, stored.sha256).splitlines():
                member = Member(*json.loads(line))
                yield first + member.file, member
