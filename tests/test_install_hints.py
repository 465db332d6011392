import json
import shlex
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from support import ROOT

import tokbin
from tokbin.install_hints import install_command, kernel_fix

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GIT = {"url": "https://example.org/t.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


def test_the_package_and_its_metadata_have_one_version():
    assert tokbin.__version__ == PROJECT["version"]


@pytest.mark.parametrize(("extra", "packages"), PROJECT["optional-dependencies"].items())
def test_an_extras_hint_names_its_packages_and_not_tokbin(extra, packages):
    words = shlex.split(install_command(extra))
    assert sys.executable in words
    assert [Requirement(word).name for word in words[-len(packages) :]] == [
        Requirement(package).name for package in packages
    ]
    assert not any(word.startswith("tokbin") for word in words)


@pytest.mark.parametrize(
    ("record", "origin"),
    [
        ({"url": "file:///a%20b/tokbin", "dir_info": {}}, ["file:///a%20b/tokbin"]),
        ({"url": "file:///tokbin", "dir_info": {"editable": True}}, ["--editable", "file:///tokbin"]),
        ({"url": "file:///tokbin-1.tar.gz", "archive_info": {}}, ["file:///tokbin-1.tar.gz"]),
        (GIT, ["git+https://example.org/t.git@abc"]),
        ({"url": "file:///tokbin-1-py3-none-any.whl", "archive_info": {}}, ["."]),
        (None, ["."]),
    ],
)
def test_the_kernels_hint_compiles_from_where_tokbin_came(tmp_path, monkeypatch, record, origin):
    folder = tmp_path / "tokbin-1.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: tokbin\nVersion: 1\n")
    if record:
        (folder / "direct_url.json").write_text(json.dumps(record))
    monkeypatch.syspath_prepend(tmp_path)
    assert metadata.version("tokbin") == "1"
    advice, _, command = kernel_fix().partition(": ")
    assert shlex.split(command)[-len(origin) - 1 :] == ["--no-cache-dir", *origin]
    assert ("checkout" in advice) == (origin == ["."])
