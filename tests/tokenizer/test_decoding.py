from tests.tokenizer.cases import files_of
from tokbin import Tokenizer


def test_a_stream_gives_each_character_once_it_is_whole(tokenizer):
    stream, ids = tokenizer.decode_stream(), tokenizer("a𝄞b").array
    assert list(map(stream.step, ids)) == ["a", "", "", "", "𝄞", "b"]
    assert (stream.step(ids[:3]), stream.finish(), stream.step(ids)) == ("a", "\ufffd", "a𝄞b")


def test_a_stream_holds_back_a_run_of_byte_tokens():
    tokenizer = Tokenizer.load(files_of("sentencepiece"))
    stream = tokenizer.decode_stream()
    ids = [tokenizer.vocab[token] for token in ("▁", "é", "▁", "<0xC3>", "<0x9F>", "é")]
    assert list(map(stream.step, ids)) == ["", "é", " ", "", "", "ßé"]
