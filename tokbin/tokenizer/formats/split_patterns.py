"""From a split pattern, which is a name or a regex as tiktoken reads it, to a pre-tokenizer."""

from __future__ import annotations

import re
from typing import Any

from tokbin.errors import ConfigError, bad_argument, needs_extra
from tokbin.native.pipeline import Family
from tokbin.tokenizer.recognition.patterns import PATTERNS, SPELLINGS

NO_SPLIT = "none"
_FAMILIES: dict[str, Family] = {
    **{family: family for family in PATTERNS},
    "smollm": "smollm",
    **dict.fromkeys(("r50k", "p50k"), "gpt2"),
    **dict.fromkeys(("gpt4", "llama3"), "cl100k"),
    **dict.fromkeys(("gpt4o", "llama4"), "o200k"),
    "qwen3": "qwen2",
}
FAMILIES = tuple(dict.fromkeys(_FAMILIES.values()))
NAMES = (*_FAMILIES, NO_SPLIT)

_TIKTOKEN_GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
# Not quite the cl100k family: it keeps the white space that ends a text in one piece.
TIKTOKEN_CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}"
_PART = re.compile(r"\\[pPxu]\{[^}]*\}|\\[pP]\w|\\x\w\w|\\u\w{4}|\\.|\[\^?\]?|\{\d+,?\d*\}\+?|.", re.DOTALL)
_CASED = re.compile(r"\\[pP]\{(L[lut]|(Low|Upp)er\w*)\}", re.IGNORECASE)
_COUNT = re.compile(r"\{\d+,?\d*\}\)?")
_READ_DIFFERENTLY = {
    r"(?<!\\)\(\?[a-z-]*m[a-z-]*[:)]": "the flag m",
    r"[^\\(|]\(\?[a-z-]+\)": "flags that are set in the middle of a branch",
    r"\[:\^?\w+:\]": "[:classes:]",
}


def family_of(pattern: str) -> Family | None:
    """The kernel's splitter that equals this pattern, if it has one."""
    if not isinstance(pattern, str) or (pattern not in NAMES and re.fullmatch(r"[\w. -]*", pattern)):
        raise bad_argument("--split-pattern", pattern, f"a regex, or one of {', '.join(NAMES)}")
    return "gpt2" if pattern == _TIKTOKEN_GPT2 else _FAMILIES.get(pattern) or SPELLINGS.get((pattern,))


def pre_tokenizer(pattern: str, *, drops_unmatched: bool = False) -> dict[str, Any]:
    family = family_of(pattern)
    last = BYTE_LEVEL | {"use_regex": family in ("gpt2", "smollm")}
    steps: list[dict[str, Any]]
    if family == "gpt2" or pattern == NO_SPLIT:
        return last
    if family == "smollm":
        steps = [{"type": "Digits", "individual_digits": True}]
    else:
        drops = drops_unmatched and not family  # a family's pattern leaves nothing unmatched
        mode = {"behavior": "Removed" if drops else "Isolated", "invert": drops}
        regexes = PATTERNS[family] if family else [_compiling(pattern)]
        steps = [{"type": "Split", "pattern": {"Regex": regex}, **mode} for regex in regexes]
    return {"type": "Sequence", "pretokenizers": [*steps, last]}


def for_oniguruma(regex: str) -> str:
    r"""In `tokenizers`, ^ and $ match at each line, x{1,3}+ repeats, \xe9 is a byte and \w another set."""
    for sign, name in _READ_DIFFERENTLY.items():
        if re.search(sign, regex):
            raise _read_differently(regex, name)
    parts: list[str] = []
    opened: list[int] = []  # where each open group or class starts
    atom = class_depth = 0
    for part in _PART.findall(regex):
        if part in (r"\b", r"\B", r"\h", r"\H") or (part in (r"\<", r"\>") and not class_depth):
            raise _read_differently(regex, part)
        if _CASED.fullmatch(part) and _ignores_case(parts, opened):
            raise _read_differently(regex, f"{part} under the flag i")
        if not class_depth and part[0] == "{" and parts and _COUNT.fullmatch(parts[-1]):
            raise _read_differently(regex, "one count straight after another")
        if class_depth and part in ("-", "~") and parts[-1] == part:
            raise _read_differently(regex, f"{part * 2} in a class")
        if part[0] == "[" or (part == "(" and not class_depth):
            opened.append(len(parts))
            class_depth += part[0] == "["
        elif opened and part == ("]" if class_depth else ")"):
            atom = opened.pop()
            class_depth -= part == "]"
        elif part[0] == "{" and part[-1] == "+" and not class_depth:
            parts.insert(atom, "(?>")
            part = part[:-1] + ")"
        else:
            atom = len(parts)
            part = re.sub(r"^(\\[pP])(\w)$", r"\1{\2}", part)
            part = re.sub(r"^\\x([89a-fA-F]\w)$", r"\\x{\1}", part)
            part = {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}.get(part, part)
            part = part if class_depth else {"^": r"\A", "$": r"\z"}.get(part, part)
        parts.append(part)
    return "".join(parts)


def _ignores_case(parts: list[str], opened: list[int]) -> bool:
    groups = ("".join(parts[start:]) for start in opened)
    is_set = re.search(r"\(\?[a-z]*i[a-z-]*\)", "".join(parts))
    return bool(is_set) or any(re.match(r"\(\?[a-z]*i[a-z-]*:", group) for group in groups)


def _read_differently(regex: str, what: str) -> ConfigError:
    expected = f"free of {what}, which tiktoken and tokenizers read differently"
    return bad_argument("--split-pattern", regex, expected)


def _compiling(pattern: str) -> str:
    with needs_extra("build", "a split pattern"):
        from tokenizers import Regex, pre_tokenizers
    regex = for_oniguruma(pattern)
    try:
        pre_tokenizers.Split(Regex(regex), "isolated")
    except Exception as error:  # the library raises no narrower class
        raise bad_argument("--split-pattern", pattern, f"a regex that tokenizers takes ({error})") from None
    return regex
