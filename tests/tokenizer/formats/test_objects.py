"""Other libraries' objects."""

from types import SimpleNamespace

import pytest
import tokenizers

from tests.tokenizer.formats.vocabularies import ids_of
from tokbin import Tokenizer
from tokbin.tokenizer.reference import IS_1X


def test_objects_give_the_ids_of_their_file(tiny, texts):
    library = tokenizers.Tokenizer.from_file(tiny)
    for each in (
        library,
        library.compile() if IS_1X else library,
        SimpleNamespace(files=Tokenizer.load(tiny).files),
    ):
        assert ids_of(each, texts[:20]) == ids_of(tiny, texts[:20])


@pytest.mark.skipif(IS_1X, reason="transformers needs tokenizers 0.x")
def test_transformers_loads_a_converted_folder_and_its_roles_come_back(cli, folder_with, tmp_path, texts):
    from transformers import PreTrainedTokenizerFast

    config = {"eos_token": {"content": "<stop>"}, "pad_token": "<fill>", "unk_token": "<absent>"}
    folder = folder_with(more=["<stop>", "<fill>"], configs={"tokenizer_config.json": config})
    assert cli("tokenizer", "convert", folder, tmp_path / "out")["exit_code"] == 0
    theirs = PreTrainedTokenizerFast.from_pretrained(tmp_path / "out")
    assert (theirs.eos_token_id, theirs.pad_token_id, theirs.bos_token_id, len(theirs)) == (400, 401, 1, 402)
    assert theirs(texts[:20])["input_ids"] == ids_of(folder, texts[:20], parse_special=True)

    theirs.eos_token = "<fill>"
    files = Tokenizer.load(theirs).files
    assert Tokenizer.load(theirs).eos_id == 401
    assert files.configs["tokenizer_config.json"]["pad_token"] == "<fill>"
    assert ids_of(files, texts[:20], parse_special=True) == theirs(texts[:20])["input_ids"]
