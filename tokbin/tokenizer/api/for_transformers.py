"""The tokenizer as transformers wants it: a tokenizer_config.json, or its own class."""

from importlib import import_module
from typing import Any

from tokbin.errors import Code, CompatibilityError, DependencyError
from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.formats import config_file


def config_of(core: Core) -> dict[str, Any]:
    """With the pad token that tokbin chose."""
    config = config_file.config_of(core.files, core.ids)
    config.pop("add_bos_token", None)  # transformers would rewrite the template by it
    return config | ({} if core.pad_id is None else {"pad_token": core.tokens[core.pad_id]})


def convert(core: Core, options: dict[str, Any]) -> Any:
    if (encoder := core.vocabulary.encoder) != "standard":
        raise CompatibilityError(
            Code.NOT_IN_LIBRARY,
            f"transformers cannot run the tokenizer {core.vocabulary.name}",
            f"it has no {encoder} encoder, and would give other ids",
            "encode with tokbin.Tokenizer"
            + ("" if encoder == "pruned" else ", or load it without fewest_tokens"),
        )
    try:
        fast = import_module("transformers").PreTrainedTokenizerFast
    except ImportError as error:  # also raised for a release of `tokenizers` that it does not take
        what, fix = "to_transformers needs the package transformers", "pip install transformers"
        raise DependencyError(Code.MISSING_DEPENDENCY, what, str(error).partition("\n")[0], fix) from None
    from tokbin.tokenizer.reference import editable

    config = config_of(core)
    del config["tokenizer_class"]
    return fast(tokenizer_object=editable(core.files.data), **config | options)
