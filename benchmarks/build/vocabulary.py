"""The few facts about a tokenizer that every contender must agree on."""

import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import BenchmarkError


@dataclass(frozen=True)
class Vocabulary:
    name: str
    path: Path
    dtype: str
    eos_token: str
    added_tokens: dict[str, int]

    @classmethod
    def load(cls, path_or_hub_id: str, eos_token: str) -> "Vocabulary":
        path = _locate(path_or_hub_id).absolute()
        config = json.loads(path.read_bytes())
        added_tokens = {token["content"]: token["id"] for token in config["added_tokens"]}
        vocab = config["model"]["vocab"]
        ids = vocab.values() if isinstance(vocab, dict) else range(len(vocab))
        dtype = "uint16" if max([*ids, *added_tokens.values()]) < 1 << 16 else "uint32"
        return cls(path_or_hub_id, path, dtype, eos_token, added_tokens)

    @property
    def eos_id(self) -> int:
        if self.eos_token not in self.added_tokens:
            some = ", ".join(list(self.added_tokens)[:5])
            raise BenchmarkError(f"the tokenizer has no {self.eos_token}: give --eos-token, such as {some}")
        return self.added_tokens[self.eos_token]


def _locate(path_or_hub_id: str) -> Path:
    """Downloads happen here, once: the timed processes are offline."""
    path = Path(path_or_hub_id)
    if path.exists():
        return path / "tokenizer.json" if path.is_dir() else path
    if path.suffix == ".json":
        raise BenchmarkError(f"no tokenizer at {path}")

    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(path_or_hub_id, "tokenizer.json"))
