"""How many CPUs, and how much memory, this process may use."""

import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PROC = Path("/proc/self")
MEMINFO = Path("/proc/meminfo")


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # not Linux
        for group, is_v2 in _cgroups("cpu"):
            files = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            with suppress(OSError, ValueError):  # where there is no quota: no file, "max" or -1
                quota, period = map(int, " ".join((group / name).read_text() for name in files).split())
                count = min(count, -(-quota // period)) if quota > 0 else count
    return count


class FreeMemory(NamedTuple):
    """How many more bytes may be taken, of each kind that can be limited."""

    resident: int  # shared with other processes: the machine's, or a cgroup's
    data: int  # RLIMIT_DATA, which counts pages that are never touched too
    addresses: int  # RLIMIT_AS, which also counts what is merely reserved


def free_memory() -> FreeMemory:
    machine, own = _numbers(MEMINFO), _numbers(PROC / "status")
    resident = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if "MemAvailable" in machine:
        resident = (machine["MemAvailable"] + machine.get("SwapFree", 0)) << 10
    with suppress(OSError, ValueError):  # not Linux
        for group, is_v2 in _cgroups("memory"):
            with suppress(OSError, ValueError):  # where there is no limit: no file, or "max"
                limit = int((group / ("memory.max" if is_v2 else "memory.limit_in_bytes")).read_text())
                # Not the group's usage, as that counts cached files, which give way.
                used, kinds = _numbers(group / "memory.stat"), ("anon", "shmem", "total_rss", "total_shmem")
                resident = min(resident, limit - sum(used.get(kind, 0) for kind in kinds))

    def left(kind: int, used: str) -> int:
        limit = resource.getrlimit(kind)[0]
        return sys.maxsize if limit == resource.RLIM_INFINITY else max(limit - (own.get(used, 0) << 10), 0)

    data, addresses = left(resource.RLIMIT_DATA, "VmData"), left(resource.RLIMIT_AS, "VmSize")
    return FreeMemory(max(resident, 0), data, addresses)


def _numbers(path: Path) -> dict[str, int]:
    with suppress(OSError):
        lines = re.findall(r"(?m)^(\w+):?[ \t]+(\d+)", os.fsdecode(path.read_bytes()))
        return {name: int(value) for name, value in lines}
    return {}


def _cgroups(controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of this process's groups and of those above them, and whether each is of cgroup v2."""
    paths = {}
    for line in os.fsdecode((PROC / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), Path(path)))  # cgroup v2 names none
    mounts = os.fsdecode((PROC / "mountinfo").read_bytes())
    for root, mount, is_v2, options in re.findall(
        r"(?m)^(?:\S+ ){3}(\S+) (\S+) .* - cgroup(2?) \S+ (\S+)$", mounts
    ):
        own = paths.get("" if is_v2 else controller)
        if own and (is_v2 or controller in options.split(",")):
            # A container may mount just its own group, and still be told the path on its host.
            root = _unescaped(root)
            below = own.relative_to(root) if own.is_relative_to(root) else Path()
            for group in (below, *below.parents):
                yield _unescaped(mount) / group, bool(is_v2)


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field))
