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


def test_a_short_text_behaves_as_a_long_one(tokenizer):
    for text in ("the river", "the river", "é" * 1024, "é" * 1025):  # the first call takes the long way
        encoding, (expected, _) = tokenizer(text), tokenizer.encode_flat([text])
        encoding.ids.clear()
        assert (encoding.ids, len(encoding)) == (expected.tolist(), tokenizer.count_tokens(text))
        assert encoding.array.dtype == expected.dtype
        encoding.array[0] = 7
        assert encoding.ids[0] == 7
