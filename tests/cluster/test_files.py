"""The cluster files as Ray sees them, with its defaults merged in."""

import itertools
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import boto3
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT

STACK = ROOT / "cluster/aws-stack.yaml"
TOKEN = "~/.ray/auth_token"
SSH_FROM = "203.0.113.7/32"
ACCOUNTS = itertools.count(10**11)


def merged(name):
    return prepare_config(yaml.safe_load((ROOT / "cluster" / name).read_text()))


def commands(config):
    return "\n".join(line for key, lines in config.items() if key.endswith("_commands") for line in lines)


@pytest.fixture(params=["aws.yaml", "hosts.yaml"])
def config(request):
    return merged(request.param)


def test_rays_validator_accepts_the_file(config):
    validate_config(config)


def test_the_dashboard_is_closed_and_calls_need_a_token(config):
    assert re.findall(r"--dashboard-host=(\S+)", commands(config)) == ["127.0.0.1"]
    assert re.findall(r"(\S+) ray start", commands(config)) == ["RAY_AUTH_MODE=token"] * 2


def test_the_file_holds_no_keys(config):
    assert not re.search(r"(?i)access_?key|secret|credentials|AKIA|PRIVATE KEY", json.dumps(config))


def test_every_node_installs_this_checkout_and_a_pinned_ray(config):
    for key in ("head_setup_commands", "worker_setup_commands"):
        assert "bash ~/tokbin-src/cluster/install.sh" in config[key]
    assert "pip" not in commands(config)
    script = (ROOT / "cluster/install.sh").read_text().replace("\\\n", "")
    (install,) = (line for line in script.splitlines() if "pip install" in line)
    assert install.startswith("TOKBIN_REQUIRE_KERNEL=1 ")
    assert install.endswith(
        """--constraint "$checkout/constraints.txt" "${checkout}[build]" 'ray[default]'"""
    )
    assert re.search(r"(?m)^ray==[\d.]+$", (ROOT / "constraints.txt").read_text())


def test_the_mounts_hold_what_an_install_needs_and_no_more(config):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [*settings["tool"]["scikit-build"]["wheel"]["packages"], settings["project"]["readme"]]
    needed += ["pyproject.toml", "CMakeLists.txt", "LICENSE", "constraints.txt", "cluster/install.sh"]
    assert config["file_mounts"] == {f"~/tokbin-src/{path}": path for path in needed} | {TOKEN: TOKEN}
    assert all((ROOT / path).exists() for path in needed)


def test_on_aws_the_head_only_drives_and_the_workers_are_spot():
    config = merged("aws.yaml")
    workers = dict(config["available_node_types"])
    head = workers.pop(config["head_node_type"])
    assert head["resources"] == {"CPU": 0}
    assert "--num-cpus=0" in config["head_start_ray_commands"][-1]
    assert "InstanceMarketOptions" not in head["node_config"]
    assert workers
    for kind in workers.values():
        assert kind["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
        assert kind["min_workers"] == 0 < kind["max_workers"]
    assert f"AWS_DEFAULT_REGION={config['provider']['region']}'" in commands(config)
    assert "AWS_METADATA_SERVICE_NUM_ATTEMPTS=" in commands(config)


def test_the_stack_passes_cfn_lint():
    subprocess.run([Path(sys.executable).with_name("cfn-lint"), STACK], check=True, timeout=120)


def test_the_roles_reach_one_bucket_and_the_head_manages_this_cluster_only():
    resources = {
        name: part["Properties"] for name, part in yaml.safe_load(STACK.read_text())["Resources"].items()
    }
    for statement in resources["BucketAccess"]["PolicyDocument"]["Statement"]:
        assert re.search(r":s3:::\$\{Bucket\}(/\*)?$", statement["Resource"]["Fn::Sub"])
    for role in ("HeadRole", "WorkerRole"):
        assert resources[role]["ManagedPolicyArns"] == [{"Ref": "BucketAccess"}]
    assert "Policies" not in resources["WorkerRole"]
    autoscaler = json.dumps(resources["HeadRole"]["Policies"])
    assert "s3:" not in autoscaler
    assert set(re.findall(r'/ray-cluster-name": "(.*?)"', autoscaler)) == {merged("aws.yaml")["cluster_name"]}


@pytest.fixture
def deploy(moto, monkeypatch):
    """Deploys the stack, each time to another account, since its names are fixed. Gives a session there."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    role = f"arn:aws:iam::{next(ACCOUNTS)}:role/admin"
    keys = boto3.Session().client("sts").assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])

    def call(**values):
        values |= {"Bucket": "my-bucket", "SshFrom": SSH_FROM}
        session = boto3.Session()
        session.client("cloudformation").create_stack(
            StackName="tokbin",
            TemplateBody=STACK.read_text(),
            Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in values.items()],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        return session

    return call


@pytest.mark.parametrize(
    "key", ["", "arn:aws:kms:us-east-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"]
)
def test_both_roles_may_use_the_buckets_key_through_s3_for_that_bucket_only(deploy, key):
    iam = deploy(KmsKey=key).client("iam")
    allowed = {
        "Effect": "Allow",
        "Action": ["kms:Decrypt", "kms:GenerateDataKey"],
        "Resource": key,
        "Condition": {
            "StringEquals": {"kms:ViaService": "s3.us-east-1.amazonaws.com"},
            "StringLike": {
                "kms:EncryptionContext:aws:s3:arn": ["arn:aws:s3:::my-bucket", "arn:aws:s3:::my-bucket/*"]
            },
        },
    }
    granted = [
        statement
        for role in iam.list_roles()["Roles"]
        for policy in iam.list_attached_role_policies(RoleName=role["RoleName"])["AttachedPolicies"]
        for statement in iam.get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1")[
            "PolicyVersion"
        ]["Document"]["Statement"]
        if "kms:" in str(statement)
    ]
    assert granted == ([allowed] * 2 if key else [])


def test_rays_aws_bootstrap_takes_the_stacks_roles_and_opens_nothing(deploy):
    from ray.autoscaler._private.aws.config import bootstrap_aws

    session = deploy()
    config = bootstrap_aws(merged("aws.yaml"))

    nodes = [kind["node_config"] for kind in config["available_node_types"].values()]
    profiles = session.client("iam").list_instance_profiles()["InstanceProfiles"]
    assert {node["IamInstanceProfile"]["Name"] for node in nodes} == {
        p["InstanceProfileName"] for p in profiles
    }
    for node in nodes:
        (group,) = session.client("ec2").describe_security_groups(GroupIds=node["SecurityGroupIds"])[
            "SecurityGroups"
        ]
        ways_in = [
            (rule["ToPort"], ips["CidrIp"]) for rule in group["IpPermissions"] for ips in rule["IpRanges"]
        ]
        assert ways_in == [(22, SSH_FROM)]
