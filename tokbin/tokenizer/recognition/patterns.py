"""The split patterns that native/src/families.h equals, as tokenizer.json files spell them."""

from tokbin.native.pipeline import Family

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_WHITE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"


def _cl100k(digits: str, word: str = r"\p{L}", marks: str = "") -> str:
    return rf"{_SUFFIX}|{_PREFIX}{word}+|{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|{_WHITE}"


def _o200k(digits: str, suffix: str, within: str = "", slash: str = "/") -> str:
    upper, lower = f"[{_UPPER}{within}]", f"[{_LOWER}{within}]"
    words = f"{_PREFIX}{upper}*{lower}+{suffix}|{_PREFIX}{upper}+{lower}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{slash}]*|{_WHITE}"


GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

# A Split step for each pattern, in order.
PATTERNS: dict[Family, tuple[str, ...]] = {
    "gpt2": (GPT2,),
    "cl100k": (_cl100k(r"\p{N}{1,3}"),),
    "qwen2": (_cl100k(r"\p{N}"),),
    "qwen3.5": (_cl100k(r"\p{N}", r"[\p{L}\p{M}]", r"\p{M}"),),
    "o200k": (_o200k(r"\p{N}{1,3}", _SUFFIX + "?"),),
    "tekken": (_o200k(r"\p{N}", ""),),
    "kimi": (r"[\p{Han}]+|" + _o200k(r"\p{N}{1,3}", _SUFFIX + "?", within=r"&&[^\p{Han}]", slash=""),),
    "deepseek": (
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ),
}

# Other ways to write the same splits.
SPELLINGS: dict[tuple[str, ...], Family] = {
    **{patterns: family for family, patterns in PATTERNS.items()},
    (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
        r"|\s*[\r\n]|\s+(?!\S)|\s+",
    ): "cl100k",
    (r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",): "gpt2",
}
