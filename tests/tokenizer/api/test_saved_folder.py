import json
import pickle

import pytest
from support import fails

import tokbin
from tests.native.pipelines import NFC
from tests.tokenizer.api.cases import behaviour, files_of, pruned
from tokbin import Tokenizer
from tokbin.errors import Code
from tokbin.storage import locate


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (files_of("sentencepiece"), {"parse_special": True}),
        (pruned(normalizer=NFC), {}),
        (pruned(), {"fewest_tokens": True}),
        (pruned(), {"engine": "tokenizers"}),
    ],
)
def test_what_is_saved_behaves_the_same(tmp_path, files, options):
    original = Tokenizer.load(files, **options)
    folder = original.save(tmp_path)
    for source in (folder, folder / "tokenizer.json", folder / "tokenizer.tokbin"):
        assert behaviour(pickle.loads(pickle.dumps(Tokenizer.load(source, **options)))) == behaviour(original)
    kept = options.get("fewest_tokens")  # the other options are not saved
    assert behaviour(Tokenizer.load(folder)) == behaviour(Tokenizer.load(files, fewest_tokens=kept))


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_the_compiled_file_is_not_used_beside_a_changed_file(file, name):
    path = file.with_name(name)
    content = json.loads(path.read_text())
    if name == "tokenizer.json":
        content["model"]["merges"] = []
    else:
        content["eos_token"] = "<s>"
    path.write_text(json.dumps(content))
    tokenizer = Tokenizer.load(file.parent)
    assert (tokenizer.count_tokens("the") == 3, tokenizer.eos_id) == (
        "model" in content,
        int("model" not in content),
    )
    assert (tokenizer.issues[-1].code, tokenizer.issues[-1].level) == (Code.STALE_COMPILED, "warning")
    with fails(tokbin.CompatibilityError, Code.STALE_COMPILED, name):
        Tokenizer.load(file)
    tokenizer.save(file.parent)
    assert Code.STALE_COMPILED not in [issue.code for issue in Tokenizer.load(file).issues]


def test_saving_keeps_a_chat_models_own_eos_and_spares_its_files(tmp_path):
    tokenizer = tokbin.Tokenizer.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    (tmp_path / "tokenizer_config.json").write_text("{}")
    with pytest.raises(tokbin.ConfigError, match="overwrite=True"):
        tokenizer.save(tmp_path)
    tokenizer.save(tmp_path, overwrite=True)
    assert json.loads((tmp_path / "tokenizer_config.json").read_bytes())["eos_token"] == "<|im_end|>"
    assert tokbin.Tokenizer.load(tmp_path / "tokenizer.json").eos_id == tokenizer.eos_id == 0


@pytest.mark.parametrize("key", ["", "/models/tok"])
def test_saving_to_s3(bucket, tiny, key):
    original, folder = Tokenizer.load(tiny), bucket + key
    (locate(folder) / "tokenizer.json").write(b"another")
    with fails(tokbin.ConfigError, Code.TARGET_EXISTS, "overwrite=True"):
        original.save(folder)
    assert original.save(folder, overwrite=True) == original.save(folder) == folder
    for name in ("", "/tokenizer.tokbin", "/tokenizer.json"):
        loaded = Tokenizer.load(folder + name)
        assert ("library" in vars(loaded._core)) == name.endswith(".json")  # the others open the tables
        assert behaviour(loaded) == behaviour(original)
    (locate(folder) / "tokenizer.tokbin").write(b"")
    with fails(tokbin.IntegrityError, Code.DAMAGED_COMPILED, folder):
        Tokenizer.load(folder + "/tokenizer.tokbin")
