import pytest
from support import fails, write_bytes

from tests.vocab.trainings import FLAKY, N, files
from tokbin import ConfigError, StorageError, train_tokenizer
from tokbin.errors import Code
from tokbin.storage import LocalPath


def test_nothing_is_overwritten_unasked(tmp_path, data, undisturbed):
    with fails(ConfigError, Code.TARGET_EXISTS, "--overwrite"):
        train_tokenizer(tmp_path / "whole", data, 300)
    for path, why in ((data, "a.jsonl"), (data / "a.jsonl", "is a file")):
        with fails(ConfigError, Code.TARGET_EXISTS, why):
            train_tokenizer(path, data, N, overwrite=True)
    assert files(tmp_path / "whole") == undisturbed
    write_bytes(tmp_path / "mine/training.json", b'{"lr": 1}')
    with fails(ConfigError, Code.TARGET_EXISTS, "training.json", "--overwrite"):
        train_tokenizer(tmp_path / "mine", data, N)


@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_write_leaves_no_tokenizer(tmp_path, data, undisturbed, monkeypatch, exists):
    def write(path, content):
        if path.name == "tokenizer.json":
            raise FLAKY
        real(path, content)

    real, out = LocalPath.write, tmp_path / "parent/tok"
    (out if exists else out.parent).mkdir(parents=True)
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(LocalPath, "write", write)
        train_tokenizer(out, data, N, checkpoint=tmp_path / "whole.checkpoint")
    assert list(out.parent.iterdir()) == [out] * exists and not (out / "tokenizer.json").exists()
    assert files(train_tokenizer(out, data, N).path) == undisturbed
