from tokbin.tokenizer.fingerprint import fingerprint


def test_tokens_that_share_an_id_may_come_in_any_order():
    spec = {"model": {"vocab": {"a": 0, "b": 1}, "merges": []}}
    assert fingerprint(spec, {"a": 0, "b": 1, "<s>": 1}) == fingerprint(spec, {"<s>": 1, "b": 1, "a": 0})
    assert fingerprint(spec, {"a": 0, "b": 1, "<s>": 1}) != fingerprint(spec, {"a": 0, "b": 1, "<s>": 0})


def test_merges_may_be_lists_or_lines():
    vocab = {"a": 0, "b": 1, "ab": 2, "abb": 3}
    spellings = [["a b", "ab b"], [["a", "b"], ["ab", "b"]], ["a b", ["ab", "b"]]]
    assert len({fingerprint({"model": {"merges": merges}}, vocab) for merges in spellings}) == 1
