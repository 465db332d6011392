"""The shell scripts, without Slurm. scripts/check_slurm.py runs the Slurm files on a real one."""

import os
import shutil
import subprocess

import pytest
from support import ROOT

ARRAY = ROOT / "cluster/slurm-array.sbatch"


@pytest.fixture
def run_task(tmp_path):
    """Runs one task of an array with these ids, and gives the arguments that `tokbin` got."""
    (tmp_path / "tokbin").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "tokbin").chmod(0o755)

    def call(task, ids, *arguments):
        array = {
            "JOB_ID": 9,
            "TASK_ID": task,
            "TASK_MIN": min(ids),
            "TASK_MAX": max(ids),
            "TASK_COUNT": len(ids),
        }
        environment = {f"SLURM_ARRAY_{name}": str(value) for name, value in array.items()}
        environment |= {"SLURM_CPUS_ON_NODE": "6", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        printed = subprocess.check_output(
            ["bash", ARRAY, *arguments], env=environment, cwd=tmp_path, text=True
        )
        return printed.splitlines()

    return call


@pytest.mark.parametrize("ids", [[0, 1, 2], [3, 1, 2], [3], [8, 0, 4], [7, 1, 3], [0, 2, 3, 6]])
def test_an_array_deals_each_share_once_and_a_requeued_task_keeps_its_own(run_task, ids):
    shares = {task: run_task(task, ids)[-1] for task in ids}
    assert sorted(shares.values()) == [f"{i}/{len(ids)}" for i in range(len(ids))]
    assert {task: run_task(task, ids)[-1] for task in reversed(ids)} == shares


def test_a_task_uses_its_cpus_and_passes_the_arguments_as_they_are(run_task):
    given = ["a space", "--from", "*"]
    assert run_task(2, [1, 2], *given) == ["build", "--workers", "6", "--task", "1/2", *given]


@pytest.mark.parametrize("name", ["slurm-array.sbatch", "slurm-ray.sbatch"])
def test_outside_slurm_a_script_says_how_to_submit_it(name):
    ended = subprocess.run(
        ["/bin/bash", ROOT / "cluster" / name], env={}, capture_output=True, text=True, check=False
    )
    assert ended.returncode != 0 and "submit this file with sbatch" in ended.stderr


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on PATH (.ci/run installs it)")
def test_the_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("cluster/*.sbatch"), *ROOT.glob("cluster/*.sh"), *ROOT.glob("scripts/*.sh")]
    subprocess.run(["shellcheck", *scripts, ROOT / ".ci/run"], check=True)
