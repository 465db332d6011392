import os

import pytest
from support import write_bytes

from tokbin import cpus


def v1(quota):
    return {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100_000}


def v2(quota):
    return {"cpu.max": f"{quota} 100000"}


V1, V2 = ("4:cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct"), ("0:", "cgroup2 cgroup2 rw")


@pytest.mark.parametrize(
    ("kind", "own", "mounted", "groups", "expected"),
    [
        (V1, "/job/step", "/", {"": v1(-1), "job/step": v1(250_000)}, 3),
        (V1, "/job/step", "/", {"job": v1(200_000), "job/step": v1(-1)}, 2),
        (V1, "/docker/abc", "/docker/abc", {"": v1(400_000)}, 4),
        (V1, "/", "/", {"": v1(-1), "other": v1(100_000)}, 64),
        (V2, "/", "/", {"": v2(50_000)}, 1),
        (V2, "/job/step", "/", {"job": v2(500_000), "job/step": v2("max")}, 5),
        (V2, "/job/step", "/", {"job": v2(500_000), "job/step": v2(300_000)}, 3),
        (V2, "/", "/..", {"": v2(600_000)}, 6),
        (V2, "/job", "/", {"job": v2(10_000_000)}, 64),
        (("3:cpuset", "cgroup cgroup rw,cpuset"), "/", "/", {"": v1(100_000)}, 64),
    ],
)
def test_the_least_quota_on_the_way_up_holds(tmp_path, monkeypatch, kind, own, mounted, groups, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpus, "PROC", tmp_path)
    assert cpus.usable_cpus() == 64  # as without /proc
    (tmp_path / "cgroup").write_text(f"9:name=systemd:/other\n{kind[0]}:{own}\n")
    (tmp_path / "mountinfo").write_text(
        "27 1 254:0 / / rw - ext4 /dev/vda rw\n"
        f"37 27 0:33 {mounted} {tmp_path}/c\\040groups rw,relatime shared:9 - {kind[1]}\n"
    )
    for group, files in groups.items():
        for name, value in files.items():
            write_bytes(tmp_path / "c groups" / group / name, f"{value}\n".encode())
    assert cpus.usable_cpus() == expected
