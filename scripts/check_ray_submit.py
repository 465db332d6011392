"""Takes cluster/hosts.yaml from nothing to a source: `ray up` and `ray submit` through an sshd on loopback.

    sudo .venv/bin/python -m scripts.check_ray_submit [WHEELS]

Needs Linux, root, sshd, ssh and rsync. The node installs from the folder WHEELS, which is filled first if it
is empty. All else runs in namespaces of its own, where port 22 is free and no other host or Ray can be seen.
"""

import getpass
import os
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import yaml

from benchmarks.harness import ROOT, loopback
from scripts.namespace import BIN, alone, run_alone, work_folder

INPUTS = ROOT / "examples/data/prose"


def main() -> None:
    with work_folder("sshd", "ssh", "rsync") as work:
        wheels = Path(sys.argv[1] if sys.argv[1:] else f"{work}/wheels").resolve()
        if not any(wheels.glob("*.whl")):
            download(wheels)
        run_alone(__spec__.name, work, wheels)


def download(wheels: Path) -> None:
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    needed = [*project["dependencies"], *project["optional-dependencies"]["build"], "ray[default]"]
    needed += [*settings["build-system"]["requires"], "cmake", "ninja"]
    run(sys.executable, "-m", "pip", "download", "-q", "-d", wheels, "-c", "constraints.txt", *needed)


def inside(work: Path, wheels: Path) -> None:
    with alone():
        Path("/run/sshd").mkdir(mode=0o755)
        os.environ.update(account(work / "user"))
        node = account(work / "node") | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
        start_sshd(work, node | {"PYTHON": os.path.realpath(sys.executable)})
        check(work, loopback_copy(work))


def account(folder: Path) -> dict[str, str]:
    """These settings also refuse a second node, so the head is alone."""
    folder.mkdir()
    return loopback.environment(folder) | {"TMPDIR": str(folder)}


def start_sshd(work: Path, variables: dict[str, str]) -> None:
    for key in ("host-key", "key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / key)
    settings = {
        "ListenAddress": "127.0.0.1",
        "HostKey": work / "host-key",
        "AuthorizedKeysFile": work / "key.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",  # the keys lie under /tmp
        "PermitUserRC": "no",
        "SetEnv": " ".join(f'"{name}={value}"' for name, value in variables.items()),
        "ForceCommand": 'cd && eval "$SSH_ORIGINAL_COMMAND"',  # sshd begins in the real home
    }
    (work / "sshd_config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    run(shutil.which("sshd"), "-f", work / "sshd_config")


def loopback_copy(work: Path) -> Path:
    """The shipped file with this machine as its one host, and without `ray stop`, which kills by name."""
    config = yaml.safe_load((ROOT / "cluster/hosts.yaml").read_text())
    config["provider"].update(head_ip="127.0.0.1", worker_ips=[])
    config["auth"].update(ssh_user=getpass.getuser(), ssh_private_key=str(work / "key"))
    for key in ("head_start_ray_commands", "worker_start_ray_commands"):
        config[key].remove("ray stop")
    config["head_start_ray_commands"][-1] += f" --num-cpus=2 --object-store-memory={80 << 20}"
    text = yaml.safe_dump(config, width=1000)
    assert "ray stop" not in text
    (work / "hosts.yaml").write_text(text)
    return work / "hosts.yaml"


def check(work: Path, config: Path) -> None:
    os.environ["RAY_AUTH_MODE"] = "token"
    subprocess.run([BIN / "ray", "get-auth-token", "--generate"], stdout=subprocess.DEVNULL, check=True)
    run(BIN / "ray", "up", "--yes", "--no-config-cache", config)
    submit = [BIN / "ray", "submit", "--no-config-cache", config, "cluster/tokbin_build.py", "--"]
    tokenizer = next(ROOT.glob("tests/data/schema-2/corpus/code/*/tokenizer"))
    options = ["--from", INPUTS / "*.jsonl*", "--tokenizer", tokenizer, "--unit-size=64K", "--engine=native"]
    there, here = work / "by ray submit", work / "by threads"

    built = output(*submit, *(shlex.quote(str(word)) for word in (there, *options, "--workers", 2)))
    assert built.returncode == 0
    assert ", ray)" in built.stdout
    run(sys.executable, "-m", "tokbin", "build", here, *options, "--executor", "threads")
    run(sys.executable, "-m", "tokbin", "verify", there)
    assert shards(there) == shards(here) != {}

    status = output(BIN / "ray", "exec", "--no-config-cache", config, "ray status")
    assert "Active:" in status.stdout, "the head's autoscaler has not reported"

    refused = output(*submit, "--no-such-flag")
    assert refused.returncode == 1
    assert "tokbin exit code: 2" in refused.stdout
    print(f"passed: {len(shards(there))} shards built through `ray submit` equal a local build's")


def shards(source: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in source.glob("*/*.bin")}


def run(*command: object) -> None:
    started = time.monotonic()
    words = [str(word) for word in command]
    subprocess.run(words, cwd=ROOT, stdin=subprocess.DEVNULL, check=True, timeout=900)
    print(f"{time.monotonic() - started:.0f} s: {shlex.join(words)}", flush=True)


def output(*command: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(
        [str(word) for word in command],
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        check=False,
    )
    print(done.stdout, flush=True)
    return done


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        inside(*map(Path, sys.argv[2:]))
    else:
        main()
