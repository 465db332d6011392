import pytest

from tokbin import Tokenizer
from tokbin.errors import Code


@pytest.mark.parametrize(
    ("more", "config", "pad", "code"),
    [
        (["<x>", "<pad>"], {"pad_token": "<x>"}, "<x>", Code.PAD_CHOSEN),
        (["<x>"], {"pad_token_id": 400}, "<x>", Code.PAD_CHOSEN),
        (["<|reserved_0|>", "<|finetune_right_pad_id|>"], {}, "<|finetune_right_pad_id|>", Code.PAD_REPLACED),
        (["<|image_pad|>", "<unused0>"], {"pad_token": "<|endoftext|>"}, "<unused0>", Code.PAD_REPLACED),
        (
            ["<|im_end|>", "[PAD]"],
            dict.fromkeys(["pad_token", "eos_token"], "<|im_end|>"),
            "[PAD]",
            Code.PAD_REPLACED,
        ),
        (["<extra_id_0>", "<unk>"], {"pad_token": "<|endoftext|>"}, "<|endoftext|>", Code.NO_PAD),
        ([], {"pad_token": "<absent>"}, None, Code.NO_PAD),
    ],
)
def test_the_pad_token(folder_with, more, config, pad, code):
    tokenizer = Tokenizer.load(
        folder_with(more=more, ordinary=["<PAD>"], configs={"tokenizer_config.json": config})
    )
    assert (tokenizer.pad_id, tokenizer.issues[-1].code) == (tokenizer.vocab.get(pad), code)
    assert (tokenizer.issues[-1].level == "warning") == (tokenizer.pad_id == tokenizer.eos_id)
