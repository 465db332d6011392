"""The RayJob and its image agree with Ray, with tokbin and with the checkout."""

import re
import shlex

import pytest
import yaml
from ray.scripts.scripts import start
from support import ROOT, free_port

JOB = yaml.safe_load((ROOT / "cluster/kuberay.yaml").read_text())["spec"]
CLUSTER = JOB["rayClusterSpec"]
GROUPS = [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]
DOCKERFILE = (ROOT / "cluster/Dockerfile").read_text().replace("\\\n", "")


def test_the_entrypoint_is_a_build_that_tokbin_takes(cli, tmp_path, data, tiny):
    program, *arguments = shlex.split(JOB["entrypoint"])
    here = {"s3://my-bucket/corpus/web": tmp_path / "web", "s3://my-bucket/raw/web/": data}
    here |= {"openai-community/gpt2": tiny, "auto": f"127.0.0.1:{free_port()}"}
    assert program == "tokbin" and here.keys() <= set(arguments)
    assert cli(*(here.get(word, word) for word in arguments), "--dry-run")["exit_code"] == 0


@pytest.mark.parametrize("group", GROUPS)
def test_ray_start_takes_the_parameters(group):
    parameters = group["rayStartParams"]
    assert all(isinstance(value, str) for value in parameters.values())
    start.make_context("start", [f"--{k}" if v == "true" else f"--{k}={v}" for k, v in parameters.items()])


def test_the_head_only_drives_and_all_pods_have_one_image_a_token_and_a_cpu_limit():
    containers = [container for group in GROUPS for container in group["template"]["spec"]["containers"]]
    assert len({container["image"] for container in containers}) == 1
    assert all(container["resources"]["limits"]["cpu"].isdigit() for container in containers)
    assert [group["rayStartParams"].get("num-cpus") for group in GROUPS] == ["0", None]
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert f"ray=={CLUSTER['rayVersion']}" in (ROOT / "constraints.txt").read_text().splitlines()


def test_the_image_installs_the_checkout_with_its_kernel():
    (install,) = (step.split() for step in DOCKERFILE.split("&&") if "pip install" in step)
    assert install[0] == "TOKBIN_REQUIRE_KERNEL=1"
    assert install[-4:] == ["--constraint", "/src/constraints.txt", "'/src[build]'", "'ray[default]'"]


def test_the_image_takes_what_a_node_takes_and_no_more():
    mounts = yaml.safe_load((ROOT / "cluster/hosts.yaml").read_text())["file_mounts"].values()
    copied = {path for paths in re.findall(r"(?m)^COPY (.*) \S+$", DOCKERFILE) for path in paths.split()}
    admitted = re.findall(r"(?m)^!(.*)", (ROOT / "cluster/Dockerfile.dockerignore").read_text())
    assert copied == set(admitted) == set(mounts) - {"cluster/install.sh", "~/.ray/auth_token"}
