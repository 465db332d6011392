import pytest

from tests.vocab.trainings import N, files
from tokbin import train_tokenizer


@pytest.fixture
def undisturbed(tmp_path, data):
    return files(train_tokenizer(tmp_path / "whole", data, N, workers=1).path)
