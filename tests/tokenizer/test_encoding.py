"""test_beside_tokenizers.py has those of the standard encoder."""

import pytest
from support import fails

import tokbin
from tests.native.pipelines import BYTE_LEVEL, NFC
from tests.tokenizer.cases import pruned
from tokbin import Tokenizer
from tokbin.errors import Code
from tokbin.tokenizer.reference import IS_1X


@pytest.mark.parametrize(("fewest", "last"), [(False, [(5, 6), (6, 7)]), (True, [(5, 7)])])
def test_pruned_and_fewest_tokens_where_the_pipeline_changes_the_text(fewest, last):
    files = pruned(normalizer=NFC, pre_tokenizer=BYTE_LEVEL | {"add_prefix_space": True})
    tokenizer = Tokenizer.load(files, fewest_tokens=fewest)
    if IS_1X:
        with fails(tokbin.CompatibilityError, Code.NOT_IN_LIBRARY, "install tokenizers 0.23"):
            tokenizer("\u212babcd", offsets=True)
    else:  # a space is put first, and the Angstrom sign's three bytes become two
        assert tokenizer("\u212babcd", offsets=True).offsets == [(0, 3), (0, 3), (0, 3), (3, 5), *last]
