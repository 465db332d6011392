import pytest

import tokbin


def test_a_source_gives_the_tokenizer_that_built_it(anywhere, data, tiny, texts):
    tokbin.build(f"{anywhere}/web", data / "a.jsonl", tiny, eos_token="a")
    source = tokbin.read_source(f"{anywhere}/web")
    for given in (source, f"{anywhere}/web"):
        tok = tokbin.Tokenizer.load(given)
        assert [*tok(texts[0]).ids, tok.eos_id] == source.doc(0).tolist()


def test_a_source_s_damaged_tokenizer_is_refused(full_source):
    (stored,) = full_source.rglob("tokenizer.json")
    stored.write_bytes(stored.read_bytes() + b" ")
    with pytest.raises(tokbin.IntegrityError):
        tokbin.Tokenizer.load(full_source)
