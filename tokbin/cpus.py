"""How many CPUs this process may use."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC = Path("/proc/self")


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # not Linux
        for group, files in _cgroups():
            with suppress(OSError, ValueError):  # where there is no quota: no file, "max" or -1
                quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
                count = min(count, -(-quota // period)) if quota > 0 else count
    return count


def _cgroups() -> Iterator[tuple[Path, list[str]]]:
    """The folders of this process's groups and of those above them, with the files of quota and period."""
    paths = {}
    for line in os.fsdecode((PROC / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))  # cgroup v2 names none
    mounts = os.fsdecode((PROC / "mountinfo").read_bytes())
    for root, mount, is_v2, options in re.findall(
        r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - cgroup(2?) \S+ (\S+)$", mounts
    ):
        own = paths.get("" if is_v2 else "cpu")
        if own and (is_v2 or "cpu" in options.split(",")):
            # A container may mount just its own group, and still be told the path on its host.
            root = _unescaped(root)
            below = own.relative_to(root) if own.is_relative_to(root) else Path()
            files = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            for group in (below, *below.parents):
                yield _unescaped(mount) / group, files


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field))
