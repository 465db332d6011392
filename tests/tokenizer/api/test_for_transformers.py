from tests.tokenizer.api.cases import needs_0x
from tokbin import Tokenizer


@needs_0x
def test_transformers_gets_the_mended_tokenizer(folder_with, texts, tmp_path):
    import transformers

    config = {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>", "chat_template": "{{ eos_token }}"}
    config |= {"unk_token": "<absent>", "add_bos_token": True}
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    folder = folder_with(more=["<unused0>"], configs={"tokenizer_config.json": config}, truncation=truncation)
    ours = Tokenizer.load(folder, parse_special=True)
    expected = ours.encode_batch(texts[:9], padding=True)
    saved = transformers.PreTrainedTokenizerFast.from_pretrained(ours.save(tmp_path / "saved"))
    for theirs in (ours.to_transformers(), saved):
        assert (theirs.pad_token_id, theirs.eos_token_id, len(theirs)) == (400, 0, 401)
        assert theirs.chat_template == config["chat_template"]
        assert theirs(texts[:9], padding=True)["input_ids"] == [each.ids for each in expected]
