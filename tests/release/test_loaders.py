from itertools import islice

import pytest

import tokbin
from release.made import BUILDS, DATA, build, loader
from tokbin.adapters.torch import LoaderDataset

CORPUS = DATA / "corpus"


@pytest.mark.parametrize("order", ["shuffled", "in blocks", "unshuffled"])
def test_a_loader_state_gives_the_batches_that_followed_it(order, expected):
    held = expected["loaders"][order]
    resumed = loader(CORPUS, state=held["state"], **held["options"])
    new = loader(CORPUS, **held["options"])
    for batches in (resumed, islice(new, held["state"]["step"], None)):
        found = islice(batches, len(held["batches"]))
        assert [[each.step, list(each.sources), each.tokens.tolist()] for each in found] == held["batches"]


def test_a_torch_dataset_state_resumes_and_its_settings_hash_stays(expected):
    held, dataset = expected["torch"], LoaderDataset(loader(CORPUS))
    # DataLoader workers refuse a state with another hash.
    assert dataset.state_dict()["settings"] == held["state"]["settings"]
    dataset.load_state_dict(held["state"])
    items = islice(dataset, len(held["items"]))
    assert [[item["step"], item["inputs"].tolist()] for item in items] == held["items"]


@pytest.mark.parametrize("name", [name for name, calls in BUILDS.items() if len(calls) == 1])
def test_a_state_resumes_on_a_source_that_was_built_again_by_this_release(name, tmp_path):
    state = tokbin.Loader(tokbin.read_source(CORPUS / name), 8, 2).state_dict(3)
    build(tmp_path / name)
    resumed = tokbin.Loader(rebuilt := tokbin.read_source(tmp_path / name), 8, 2, state=state)
    assert resumed.step == 3 and rebuilt.fingerprint != state["sources"][0]["fingerprint"]
