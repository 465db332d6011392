"""A full-size tokenizer.json for each family of pretraining tokenizers."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import WORK, say
from benchmarks.harness.processes import run
from benchmarks.harness.venvs import VOCABULARIES


@dataclass(frozen=True)
class Family:
    name: str
    hub_id: str | None = None
    """Without one, `convert` makes the file."""
    borrows: str | None = None
    """Whose vocabulary stands in under the family's own pipeline."""
    is_sentencepiece: bool = False

    def path(self) -> Path:
        """The first call makes the file."""
        path = WORK / "tokenizers" / f"{self.name}.json"
        if not path.exists():
            say(f"making {path}")
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".unfinished")
            if self.hub_id:
                from huggingface_hub import hf_hub_download

                shutil.copyfile(hf_hub_download(self.hub_id, "tokenizer.json"), unfinished)
            else:
                run([*VOCABULARIES.python(), "-m", "benchmarks.families.convert", self.name, str(unfinished)])
            unfinished.replace(path)
        return path


FAMILIES = {
    family.name: family
    for family in [
        Family("gpt2", hub_id="openai-community/gpt2"),
        Family("pythia", hub_id="EleutherAI/pythia-70m"),
        Family("smollm2", hub_id="HuggingFaceTB/SmolLM2-135M-Instruct"),
        Family("llama3"),
        Family("llama4"),
        Family("tekken"),
        Family("olmo2", borrows="llama3"),
        Family("qwen2", borrows="llama4"),
        Family("qwen3.5", borrows="llama4"),
        Family("deepseek", borrows="llama4"),
        Family("mistral", is_sentencepiece=True),
        Family("llama2", borrows="mistral", is_sentencepiece=True),
        Family("gemma", borrows="llama4", is_sentencepiece=True),
    ]
}
