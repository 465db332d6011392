"""The tokenizer as transformers wants it: a tokenizer_config.json, or its own class."""

from importlib import import_module
from typing import Any

from tokbin.errors import Code, CompatibilityError, DependencyError
from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.bundle import FEWEST_KEY

# The rest of a config is for a model's own class, which may rebuild the pipeline and so change the ids.
_KEPT = """chat_template model_max_length model_input_names padding_side truncation_side
    clean_up_tokenization_spaces bos_token eos_token unk_token sep_token cls_token mask_token""".split()


def config_of(core: Core) -> dict[str, Any]:
    """With the pad token that tokbin chose. A chat model keeps its own EOS, on which generation stops."""
    config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    for key in _KEPT:
        value = next((each[key] for each in core.files.configs.values() if each.get(key) is not None), None)
        if value is not None:
            config[key] = (
                value.get("content") if key.endswith("_token") and isinstance(value, dict) else value
            )
    chosen = {"bos": core.vocabulary.bos_id, "eos": core.vocabulary.eos_id, "pad": core.pad_id}
    for role, number in chosen.items():
        if number is not None and (role == "pad" or str(config.get(f"{role}_token")) not in core.ids):
            config[f"{role}_token"] = core.tokens[number]
    return config | ({FEWEST_KEY: True} if core.files.takes_fewest else {})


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
