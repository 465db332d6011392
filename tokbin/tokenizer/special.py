"""Choosing the tokens that begin and end a document."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tokbin.errors import Code, ConfigError, Issue
from tokbin.tokenizer.files import CONFIG_FILE, TokenizerFiles

Role = Literal["bos", "eos"]

_ENDS_OF_TEXT = "<|endoftext|> <|end_of_text|> <｜end▁of▁sentence｜> <eos> <EOS_TOKEN> [EOS] </s>".split()
_STARTS_OF_TEXT = (
    "<|begin_of_text|> <｜begin▁of▁sentence｜> <|startoftext|> <bos> <BOS_TOKEN> [BOS] <s>".split()
)
_WELL_KNOWN = {"eos": [*_ENDS_OF_TEXT, "[SEP]"], "bos": [*_STARTS_OF_TEXT, "[CLS]"]}
_HTML = ("<s>", "</s>")  # ordinary tokens in Gemma's and Qwen's vocabularies
_OF_A_TURN = {
    "eos": """<|im_end|> <|eot_id|> <|eom_id|> <|eot|> <|eom|> <end_of_turn> <|end_of_turn|>
        <|END_OF_TURN_TOKEN|> <|end|> <|return|> <|call|> <|EOT|>""".split(),
    "bos": "<|im_start|> <start_of_turn> <|START_OF_TURN_TOKEN|> <|start|>".split(),
}


class Special(NamedTuple):
    token: str
    id: int
    issues: list[Issue]  # the last gives the reason


def choose(role: Role, given: str | None, files: TokenizerFiles, vocabulary: dict[str, int]) -> Special:
    flag = f"--{role}-token"
    absent = []
    for token, origin in _candidates(role, files, vocabulary) if given is None else [(given, flag)]:
        if isinstance(token, str) and token in vocabulary:
            break
        absent.append(f"{origin} names {_spelled(token)} as {role.upper()}, which is not in the vocabulary")
    else:
        raise _not_found(role, given, files, absent if given is None else [])

    reason = f"by {origin}"
    if given is None and files.is_stored:
        reason = "as stored with the source"
    elif given is None and _is_of_a_turn(role, token, files):
        turn = f"{'ends' if role == 'eos' else 'begins'} a chat turn"
        if better := _of_a_text(role, files, vocabulary):
            reason = f"since {token!r}, which {origin} names, {turn}; {flag} overrides this"
            token = better
        else:
            reason += f"; it {turn}, but the vocabulary has no end of text"
    issues = [
        Issue(Code.NO_SPECIAL_TOKEN, "warning", f"{words}; name the right one with {flag}")
        for words in absent[:1]
    ]
    message = f"{role.upper()} is {token!r} (id {vocabulary[token]}), {reason}"
    return Special(token, vocabulary[token], [*issues, Issue(Code.SPECIAL_TOKEN_CHOSEN, "info", message)])


def bos_left_out(files: TokenizerFiles) -> list[Issue]:
    """For a build without --bos."""
    if token := _template_bos(files):
        habit = f"the tokenizer's template puts {token!r}"
    elif files.configs.get(CONFIG_FILE, {}).get("add_bos_token") is True:
        habit = "add_bos_token in tokenizer_config.json puts a BOS"
    else:
        return []
    message = f"{habit} before each text, and this build does not; pass --bos if the model will see one"
    return [Issue(Code.BOS_LEFT_OUT, "info", message)]


def _candidates(
    role: Role, files: TokenizerFiles, vocabulary: dict[str, int]
) -> Iterator[tuple[str | int, str]]:
    yield from configured(role, files, vocabulary)
    if role == "bos" and (token := _template_bos(files)):
        yield token, "the tokenizer's template"
    specials = files.special_tokens
    for token in sorted(_WELL_KNOWN[role], key=lambda token: token not in specials):
        if token in vocabulary:
            yield token, "its well-known name"


def configured(
    role: str, files: TokenizerFiles, vocabulary: dict[str, int]
) -> Iterator[tuple[str | int, str]]:
    """Each token that a config file names, or its id where no token has it."""
    for file, config in files.configs.items():
        token, numbers = config.get(f"{role}_token"), config.get(f"{role}_token_id")
        token = token.get("content") if isinstance(token, dict) else token
        if token and isinstance(token, str):
            yield token, file
            continue
        numbers = [
            each for each in (numbers if isinstance(numbers, list) else [numbers]) if type(each) is int
        ]
        texts = {number: text for text, number in vocabulary.items() if number in numbers} if numbers else {}
        # A list holds whatever stops generation, in no particular order.
        for number in sorted(numbers, key=lambda number: texts.get(number) not in _WELL_KNOWN.get(role, ())):
            yield texts.get(number, number), file


def _is_of_a_turn(role: Role, token: str, files: TokenizerFiles) -> bool:
    if role == "bos" or token in _WELL_KNOWN[role]:  # chat templates use the BOS and EOS of a text too
        return token in _OF_A_TURN[role]
    templates = str([config.get("chat_template") for config in files.configs.values()])  # some are lists
    return token in _OF_A_TURN[role] or token in templates or "eos_token" in templates


def _of_a_text(role: Role, files: TokenizerFiles, vocabulary: dict[str, int]) -> str | None:
    """What pretraining used. Models with no start of text, like GPT-2, let its end stand for both."""
    specials = files.special_tokens
    named = {token for token, _ in configured(role, files, vocabulary)}
    names = [*_STARTS_OF_TEXT, *_ENDS_OF_TEXT] if role == "bos" else _ENDS_OF_TEXT
    found = [token for token in names if token in (specials if token in _HTML else vocabulary)]
    return min(found, key=lambda token: token not in named, default=None)


def _template_bos(files: TokenizerFiles) -> str | None:
    for step in files.steps("post_processor"):
        match step:
            case {"cls": [str(token), _]}:  # BertProcessing and RobertaProcessing
                return token
            case {"single": [{"SpecialToken": {"id": str(name)}}, *_], "special_tokens": dict(known)}:
                match known.get(name):
                    case {"tokens": [str(token), *_]}:
                        return token
    return None


def _spelled(token: str | int) -> str:
    return repr(token) if isinstance(token, str) else f"the id {token}"


def _not_found(role: Role, given: str | None, files: TokenizerFiles, absent: list[str]) -> ConfigError:
    specials = files.special_tokens
    listed = ", ".join(map(repr, specials[:20])) + (
        f" and {len(specials) - 20:,} more" if specials[20:] else ""
    )
    why = [*absent[:1], f"its special tokens are {listed}" if specials else "it has no special tokens"]
    what = f"cannot tell the {role.upper()} of {files.name}"
    return ConfigError(
        Code.NO_SPECIAL_TOKEN,
        what if given is None else f"{files.name} has no token {given!r}",
        "; ".join(why),
        f"name one with --{role}-token, or " + ("pass --no-eos" if role == "eos" else "leave out --bos"),
    )
