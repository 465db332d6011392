"""Runs cluster/slurm-array.sbatch and cluster/slurm-ray.sbatch on a Slurm of its own, on loopback.

    sudo .venv/bin/python -m scripts.check_slurm [CHECK...]

Needs Linux, root, and Debian's slurmctld, slurmd, slurm-client and munge; their services need not run.
All runs in namespaces of its own, where no other host, Slurm or Ray can be seen. Both nodes are this machine.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.harness import ROOT, loopback
from scripts.namespace import BIN, alone, run_alone, work_folder

OPTIONS = ["--from", ROOT / "examples/data/prose", "--tokenizer", ROOT / "tests/data/tiny.json"]
OPTIONS += ["--unit-size=16K", "--shard-size=8K"]

CONFIG = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={work}/munge.socket,cred_expire=10  # a requeued job waits for as long as that
StateSaveLocation={work}/state
SlurmdSpoolDir={work}/spool-%n
SlurmctldPidFile={work}/slurmctld.pid
SlurmdPidFile={work}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides  # the nodes need not have these CPUs
NodeName=a NodeHostname={host} NodeAddr=127.0.0.1 RealMemory=65536 Port=6821 CPUs=6
NodeName=b NodeHostname={host} NodeAddr=127.0.0.1 RealMemory=65536 Port=6822 CPUs=3
PartitionName=all Nodes=a,b Default=YES
"""

# The build is over too soon to be watched. So it waits for the file named by HOLD, and the share named by
# PAUSE stops once, after its first shard.
PAUSING_TOKBIN = """
import os, sys, time
import tokbin.write.shards as shards
from tokbin.__main__ import main

def write_and_pause(*arguments, write=shards.write_manifest):
    write(*arguments)
    open("paused", "w").close()
    time.sleep(600)

while not os.path.exists(os.environ.get("HOLD", ".")):
    time.sleep(0.2)
if os.environ.get("PAUSE") in sys.argv and not os.path.exists("paused"):
    shards.write_manifest = write_and_pause
main()
"""

# A Ray that is kept to loopback refuses a second node, so this stands in, and notes what it was given.
STAND_IN_RAY = """
import json, os, sys, time
from ray.scripts.scripts import main, start

if "--head" in sys.argv:
    sys.exit(main())
options = start.make_context("start", sys.argv[2:]).params
seen = {"pid": os.getpid(), "token": os.environ["RAY_AUTH_TOKEN"], "options": options}
with open(os.environ["SLURMD_NODENAME"] + ".json", "w") as file:
    json.dump(seen, file)
time.sleep(600)
"""


def check_spellings() -> None:
    """Each spelling of --array deals every share once."""
    for spelling, count in {"0-2": 3, "1-3%2": 3, "0-8:4": 3, "0-2:2,3,6": 4, "5": 1}.items():
        job = submit("slurm-array.sbatch", spelling, f"--array={spelling}", "--cpus-per-task=2")
        assert ends(job) == ["COMPLETED 0:0"] * count
        assert sorted(re.findall(r"share (\S+) on 2 CPUs", log(job))) == [
            f"{i}/{count}" for i in range(count)
        ]
        assert_same_bytes(spelling)


def check_resubmitting() -> None:
    """A task that was killed is submitted again by itself."""
    job = submit("slurm-array.sbatch", "web", "--array=0-4", "--cpus-per-task=1", "--export=ALL,PAUSE=3/5")
    wait_until(Path("paused").exists)
    call("scancel", "--batch", "--signal=KILL", f"{job}_3")
    assert ends(job).count("COMPLETED 0:0") == 4
    assert not Path("web/meta.json").exists()
    again = submit("slurm-array.sbatch", "web", "--array=3", "--cpus-per-task=1")
    assert ends(again) == ["COMPLETED 0:0"]
    assert "keeping" in log(again)
    assert_same_bytes("web")


def check_requeueing() -> None:
    """A requeued task takes up its own share, also where it had to claim one."""
    job = submit("slurm-array.sbatch", "web", "--array=1,3,7", "--cpus-per-task=1", "--export=ALL,PAUSE=1/3")
    wait_until(Path("paused").exists)
    call("scontrol", "requeue", f"{job}_{os.readlink(f'slurm-{job}.shares/1')}")
    assert ends(job) == ["COMPLETED 0:0"] * 3
    assert sorted(re.findall(r"share (\S+) on", log(job))) == ["0/3", "1/3", "1/3", "2/3"]
    assert_same_bytes("web")


def check_ray() -> None:
    """Two jobs on one node, of which one fails and ends while the other's Ray is in use."""
    options = ("--nodes=1", "--nodelist=a", "--cpus-per-task=2", "--export=ALL,HOLD=go")
    good = submit("slurm-ray.sbatch", "a space", *options)
    bad = submit("slurm-ray.sbatch", "--no-such-flag", *options[:-1])
    assert ends(bad) == ["FAILED 2:0"]
    wait_until(lambda: "Ray's head is at" in log(good))
    (raylet,) = ray_processes("raylet")
    assert re.search(r"\bCPU,2\b", " ".join(raylet.cmdline()))
    ports = {c.laddr.port for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}
    assert not ports & {6379, 8265, 10001, 10002, 52365}, "Ray took one of its fixed ports"
    assert raylet.environ()["RAY_AUTH_MODE"] == "token"
    Path("go").touch()
    assert ends(good) == ["COMPLETED 0:0"]
    assert ", ray)" in log(good)
    assert not ray_processes("raylet", "gcs_server", "ray")
    assert_same_bytes("a space")


def check_second_node() -> None:
    """The other node is given the head's address and token and its own CPUs, and is ended with the job."""
    options = ("--nodes=2", "--exclusive", "--cpus-per-task=1", "--export=ALL,HOLD=b.json")
    job = submit("slurm-ray.sbatch", "web", *options, flags=("--workers=1",))
    wait_until(Path("b.json").exists)
    token = ray_processes("raylet")[0].environ()["RAY_AUTH_TOKEN"]
    assert ends(job) == ["COMPLETED 0:0"]
    seen = json.loads(Path("b.json").read_text())
    assert f"Ray's head is at {seen['options']['address']} with 6 CPUs" in log(job)
    assert (seen["options"]["num_cpus"], seen["token"]) == (3, token)
    assert not Path("a.json").exists()
    assert not psutil.pid_exists(seen["pid"]) or psutil.Process(seen["pid"]).status() == psutil.STATUS_ZOMBIE
    assert_same_bytes("web")


CHECKS = {
    name.removeprefix("check_"): check for name, check in globals().items() if name.startswith("check_")
}


def inside(work: Path, names: list[str]) -> None:
    with alone():
        os.environ.update(loopback.environment(work), SLURM_CONF=f"{work}/slurm.conf")
        os.environ["PATH"] = f"{work}:{os.environ['PATH']}"
        for name, code in {"tokbin": PAUSING_TOKBIN, "ray": STAND_IN_RAY}.items():
            (work / name).write_text(f"#!{sys.executable}\n{code}")
            (work / name).chmod(0o755)
        start_slurm(work)
        call(BIN / "tokbin", "build", work / "one machine", *OPTIONS)
        for name in names:
            started = time.monotonic()
            (work / f"check-{name}").mkdir()
            os.chdir(work / f"check-{name}")
            try:
                CHECKS[name]()
            except BaseException:
                subprocess.run(["tail", "-n20", work / "slurmctld.log", *Path().glob("*.out")], check=False)
                raise
            finally:
                for folder in re.findall(r"logs are in (/tmp/ray-\w+)", log("*")):
                    shutil.rmtree(folder, ignore_errors=True)
            print(f"passed in {time.monotonic() - started:.0f} s: {CHECKS[name].__doc__}", flush=True)


def start_slurm(work: Path) -> None:
    def start(name: str, *command: str) -> None:
        with (work / f"{name}.log").open("w") as file:
            subprocess.Popen(command, stdout=file, stderr=file)

    work.chmod(0o755)  # munged insists that all can reach its socket
    (work / "slurm.conf").write_text(CONFIG.format(work=work, host=socket.gethostname().split(".")[0]))
    call("mungekey", "--create", f"--keyfile={work}/munge.key")
    files = [f"--{kind}-file={work}/munge.{kind}" for kind in ("key", "pid", "seed")]
    start("munged", "munged", "--foreground", f"--socket={work}/munge.socket", *files)
    wait_until((work / "munge.socket").exists)
    start("slurmctld", "slurmctld", "-D")
    for node in "ab":
        start(node, "slurmd", "-D", "-N", node)
    wait_until(lambda: call("sinfo", "--noheader", "--format=%D %t") == "2 idle")


def submit(script: str, target: str, *options: str, flags: tuple[str, ...] = ()) -> str:
    return call("sbatch", "--parsable", *options, ROOT / "cluster" / script, target, *OPTIONS, *flags)


def ends(job: str) -> list[str]:
    """Waits for a job, and gives the state and the exit code of each of its tasks."""
    wait_until(lambda: not call("squeue", "--noheader", f"--jobs={job}"))
    found = re.findall(r"JobState=(\S+).* ExitCode=(\S+)", call("scontrol", "--oneliner", "show", "job", job))
    return [" ".join(end) for end in found]


def log(job: str) -> str:
    return "".join(path.read_text() for path in Path().glob(f"slurm-{job}[._]*out"))


def ray_processes(*names: str) -> list[psutil.Process]:
    found = psutil.process_iter(["name", "status"])
    return [p for p in found if p.info["name"] in names and p.info["status"] != psutil.STATUS_ZOMBIE]


def assert_same_bytes(source: str) -> None:
    def files(folder: Path) -> dict[Path, bytes]:
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    ours, expected = files(Path(source)), files(Path("../one machine"))
    differing = [str(path) for path in {*ours, *expected} if ours.get(path) != expected.get(path)]
    assert expected and not differing, differing


def wait_until(is_so: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while not is_so():
        assert time.monotonic() < deadline, "waited for three minutes"
        time.sleep(0.5)


def call(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True, timeout=180).strip()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        inside(Path(sys.argv[2]), sys.argv[3:] or list(CHECKS))
    elif set(sys.argv[1:]) - set(CHECKS):
        sys.exit(f"{__doc__}\nThe checks are {', '.join(CHECKS)}.")
    else:
        with work_folder("munged", "slurmctld", "slurmd", "sbatch") as work:
            run_alone(__spec__.name, work, *sys.argv[1:])
