import json

import numpy as np
import pytest
from support import OLD, Stop, documents, fails, stored_files, upload

import tokbin
from tokbin import FormatError, IntegrityError
from tokbin.errors import Code
from tokbin.legacy import migrate

EXPECTED = json.loads((OLD / "expected.json").read_text())


def check(corpus):
    for name, held in EXPECTED["sources"].items():
        for split, expected in held.items():
            source = tokbin.read_source(f"{corpus}/{name}", split)
            assert documents(source.path, split) == [document["tokens"] for document in expected["documents"]]
            assert list(map(source.id_of_doc, range(source.n_docs))) == [
                each["id"] for each in expected["documents"]
            ]
            assert (source.dtype, source.meta.vocab_size, source.meta.eos_id) == ("uint16", 400, 0)
    mix, sampling = tokbin.Mixture.from_config(corpus), EXPECTED["sampling"]
    assert mix.batch(8, 8, np.random.default_rng(0)).tolist() == sampling["mix.batch(8,8,default_rng(0))"]
    assert mix.choose(8, np.random.default_rng(0)).tolist() == sampling["mix.choose(8,default_rng(0))"]
    windows = mix.sources[0].sample_windows(3, 8, np.random.default_rng(0))
    assert windows.tolist() == sampling["prose.sample_windows(3,8,default_rng(0))"]
    assert tokbin.verify_source(corpus).ok and tokbin.inspect_source(f"{corpus}/prose").n_empty == 1


@pytest.mark.parametrize("tokens_at_once", [7, 1 << 20])
def test_a_copy_holds_what_0_1_held(old, monkeypatch, tokens_at_once):
    monkeypatch.setattr(migrate, "TOKENS_AT_ONCE", tokens_at_once)
    with fails(FormatError, Code.OLD_SCHEMA, f"tokbin migrate {old / 'prose'}"):
        tokbin.read_source(old / "prose")
    for _ in range(2):
        check(tokbin.migrate_source(old).path)
    assert tokbin.inspect_source(old / "prose").state == "outdated"


def test_in_place(old, anywhere):
    assert tokbin.migrate_source(upload(old, anywhere), in_place=True).migrated
    check(anywhere)
    assert not any("offsets" in entry.name for entry in tokbin.storage.locate(anywhere).walk())
    assert not tokbin.migrate_source(anywhere, in_place=True).migrated


def test_a_migrated_source_mixes_with_a_new_one_of_the_same_tokenizer(old):
    tokbin.migrate_source(old, in_place=True)
    tokbin.Dataset(old).write("new", ["some text"], OLD / "corpus/code/tokenizer/tokenizer.json")
    assert tokbin.Mixture(old, {"code": 1, "new": 1}).names == ("code", "new")


@pytest.mark.parametrize(
    "name", ["train-00004.bin", "valid-00000.bin", "train-offsets.npy", "train-ids.jsonl"]
)
def test_damage_is_named_and_the_old_source_kept(old, name):
    path = old / "prose" / name
    path.write_bytes(path.read_bytes()[:-2] + b"\x01\x01")
    with fails(IntegrityError, Code.DAMAGED_FILE, name):
        tokbin.migrate_source(old / "prose", in_place=True)
    assert tokbin.inspect_source(old / "prose").state == "outdated"


def test_a_half_migrated_corpus_is_copied_whole_and_a_users_files_are_kept(old):
    (mine := old / "code/embeddings-0001.bin").touch()
    tokbin.migrate_source(old / "code", in_place=True)
    check(tokbin.migrate_source(old).path)
    assert mine.exists()


def test_clean_finishes_an_in_place_migration_that_stopped_after_its_swap(old, monkeypatch):
    def stop(_):
        raise Stop

    copy = tokbin.migrate_source(old / "prose").path
    monkeypatch.setattr(migrate, "delete_replaced", stop)
    with pytest.raises(Stop):
        tokbin.migrate_source(old / "prose", in_place=True)
    tokbin.clean_source(old / "prose")
    assert stored_files(old / "prose") == stored_files(copy)
