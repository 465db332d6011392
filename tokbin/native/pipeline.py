"""What the kernel must be told of a tokenizer: src/pipeline.h, as plain data that can go to a worker."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The kernel packs two tokens and a rank into 64 bits.
NO_ID = 2**21 - 1

Family = Literal[
    "gpt2", "smollm", "cl100k", "qwen2", "qwen3.5", "o200k", "tekken", "kimi", "deepseek", "sentencepiece"
]
Rewrite = Literal["nothing", "nfc", "spaces"]
Prefix = Literal["never", "always", "if-missing", "if-missing-at-start"]


class AddedToken(NamedTuple):
    text: str
    id: int
    is_plain_text: bool
    takes_white_before: bool
    takes_white_after: bool


class Stage(NamedTuple):
    """Added tokens are taken out; each stretch between them is rewritten, and may get a space before it."""

    added: tuple[AddedToken, ...] = ()
    rewrite: Rewrite = "nothing"
    prefix: Prefix = "never"


@dataclass(frozen=True, eq=False)
class Model:
    """Token i has the bytes data[offsets[i]:offsets[i + 1]] and the id ids[i]."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    ids: NDArray[np.uint32]
    merges: NDArray[np.uint32]  # rows of left id, right id and merged id, in rank order
    byte_ids: NDArray[np.uint32]  # NO_ID for a byte that is dropped
    ignores_merges: bool
    first_internal_id: int = NO_ID  # Pruned BPE: from here on, a token is written as its two parts
    takes_fewest: bool = False  # and not what the merges give
    has_only_effective: bool = False  # as from Tables.effective_ranks, which spares the kernel finding them


class WordPiece(NamedTuple):
    """With BertNormalizer's four switches, and BertPreTokenizer."""

    cleans: bool
    spaces_han: bool
    strips_accents: bool
    lowers: bool
    prefix: str
    longest_word: int


class Unigram(NamedTuple):
    """After a character map, WhitespaceSplit and Metaspace."""

    falls_back_on_bytes: bool
    character_map: list[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class WordModel:
    """src/words.h. Token i has the bytes data[offsets[i]:offsets[i + 1]]."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    values: NDArray[Any]  # for each token, WordPiece's id as uint32 or Unigram's score as float64
    unknown_id: int
    options: WordPiece | Unigram
    takes_fewest: ClassVar[bool] = False


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A WordModel brings its own steps, and takes only the normalizer's added tokens from the stages."""

    model: Model | WordModel
    family: Family | Literal["wordpiece", "unigram"]
    normalizer: Stage
    pre_tokenizer: Stage
