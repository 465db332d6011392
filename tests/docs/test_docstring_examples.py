"""The examples in the docstrings of public names run as they are printed."""

import doctest
import shutil
from contextlib import chdir

import numpy as np
import pytest
from support import ROOT

import tokbin
from scripts.generate_python_reference import entries


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """What docs/python.md says that the examples' folder holds."""
    parent = tmp_path_factory.mktemp("examples")
    (folder := parent / "folder").mkdir()
    with chdir(folder):
        shutil.copy(ROOT / "tests/data/tiny.json", "tokenizer.json")
        for name in ("prose", "code"):
            shutil.copytree(ROOT / "examples/data" / name, f"data/{name}")
            tokbin.build(f"corpus/{name}", f"data/{name}", "tokenizer.json")
        shutil.copy(ROOT / "examples/data/mix.json", "corpus")
    return folder.rename(parent / "original")


@pytest.fixture
def fresh_folder(original, monkeypatch):
    """Always at the path where the sources were built, since a build knows its inputs by their paths."""
    folder = shutil.copytree(original, original.with_name("folder"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with chdir(folder):
        yield
    shutil.rmtree(folder)


def failures(name, docstring):
    test = doctest.DocTestParser().get_doctest(docstring, {"tokbin": tokbin, "np": np}, name, None, None)
    report = []
    doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize("name", [name for name, entry in entries().items() if ">>>" in entry.docstring])
def test_an_example_prints_what_it_says(name, fresh_folder):
    if report := failures(name, entries()[name].docstring):
        pytest.fail(report, pytrace=False)


def test_a_wrong_example_fails(fresh_folder):
    assert "Got:\n    'prose'" in failures("wrong", ">>> tokbin.read_source('corpus/prose').name\n'code'")


def test_the_folder_is_as_if_its_sources_were_built_in_it(fresh_folder):
    assert not tokbin.build("corpus/prose", "data/prose", "tokenizer.json").changed
