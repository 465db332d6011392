import json

import tokbin
from release.made import DATA, INPUTS, TINY, encodings, train
from release.surface import attributes, statements

THEN = json.loads((DATA / "interface.json").read_text())


def test_all_that_was_public_still_is():
    then, now = set(THEN["statements"]), statements() | attributes(DATA / "corpus", TINY)
    assert sorted(each for each in then - now if " requires " not in each) == []
    newly_required = [each for each in now - then if " requires " in each and each.split()[0] in then]
    assert sorted(newly_required) == []


def test_build_takes_each_setting_and_has_the_same_defaults(tmp_path):
    arguments = (tmp_path / "source", INPUTS / "first", TINY)
    assert tokbin.build(*arguments, **THEN["settings"]).changed
    assert not tokbin.build(*arguments).changed


def test_training_and_checking_take_each_setting(tmp_path):
    settings = {name: THEN["settings"][name] for name in THEN["input_settings"]}
    assert train(tmp_path / "out", tmp_path / "checkpoint", **settings).n_text_bytes
    del settings["unit_size"]
    assert tokbin.check_tokenizer(TINY, INPUTS / "first", **settings).sampled_bytes


def test_encode_takes_each_option_and_has_the_same_defaults():
    tokenizer = tokbin.Tokenizer.load(TINY)
    # The other options count only where a text is truncated or padded.
    given = {"max_length": 6, "padding": 8, "pad_id": 0}
    options = THEN["encode_options"] | given
    assert encodings(tokenizer, options) == encodings(tokenizer, given)
    assert tokenizer.encode("the river", **options).ids == tokenizer("the river", **given).ids
