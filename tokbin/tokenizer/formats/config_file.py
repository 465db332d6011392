"""The one tokenizer_config.json that stands for all of a tokenizer's config files."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokbin.errors import ConfigError
from tokbin.tokenizer import special
from tokbin.tokenizer.files import FEWEST_KEY, TokenizerFiles

ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "pad", "unk", "sep", "cls", "mask"))
# The rest of a config is for a model's own class, which may rebuild the pipeline and so change the ids.
SETTINGS = """add_bos_token chat_template clean_up_tokenization_spaces model_input_names model_max_length
    padding_side truncation_side""".split()


def config_of(files: TokenizerFiles, ids: dict[str, int]) -> dict[str, Any]:
    """A chat model keeps its own EOS, on which generation stops."""
    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    for key in SETTINGS:
        for value in _given(files, key):
            config.setdefault(key, value)
    for key in ROLES:
        for token in _given(files, key):
            token = token.get("content") if isinstance(token, dict) else token
            if isinstance(token, str) and token in ids:  # transformers would add any other
                config.setdefault(key, token)
    for role in ("bos", "eos"):
        with suppress(ConfigError):
            config.setdefault(f"{role}_token", special.choose(role, None, files, ids).token)
    return config | ({FEWEST_KEY: True} if files.takes_fewest else {})


def _given(files: TokenizerFiles, key: str) -> Iterator[Any]:
    """From the most trusted file on."""
    return (config[key] for config in files.configs.values() if config.get(key) is not None)
