"""Comparing the kernel's ids with those of `tokenizers`, and what follows if they differ."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from tokbin.errors import Code, CompatibilityError, Issue
from tokbin.native.pipeline import WordModel
from tokbin.native.strings import Strings
from tokbin.tokenizer import reference
from tokbin.tokenizer.files import TokenizerFiles
from tokbin.tokenizer.loaded import Encoder, LoadedTokenizer
from tokbin.tokenizer.recognition.pipeline import byte_alphabet
from tokbin.tokenizer.release_differences import DIFFERING

_WAY_OUT = '--engine tokenizers (in Python, engine="tokenizers")'


def ids_of_each(encoder: Encoder, texts: Strings) -> list[list[int]]:
    ids, ends = encoder.encode(texts.data, texts.offsets)
    return [ids[start:stop].tolist() for start, stop in pairwise([0, *ends])]


def is_binding(loaded: LoadedTokenizer, text: str) -> bool:
    """Whether a difference on this text is the kernel's fault, and not one of 1.x from 0.23."""
    assert loaded.pipeline
    if not reference.IS_1X:
        return True
    if isinstance(loaded.pipeline.model, WordModel):  # there is no table of where the releases differ
        return False
    if loaded.pipeline.family != "sentencepiece" and _has_twin(loaded.files.spec["model"]["vocab"], text):
        return False
    steps = (loaded.pipeline.family, loaded.pipeline.normalizer.rewrite)
    runs = (run.split("-") for step in steps for run in DIFFERING.get(step, "").split())
    points = set(map(ord, text))
    return all(points.isdisjoint(range(int(run[0], 16), int(run[-1], 16) + 1)) for run in runs)


def _has_twin(vocab: dict[str, int], text: str) -> bool:
    """1.x respells a token that is outside the byte alphabet. If two then match, it takes one at random."""
    alphabet = byte_alphabet()
    raw = (token for token in vocab if token in text and not set(token) <= set(alphabet))
    return any("".join(alphabet[byte] for byte in token.encode()) in vocab for token in raw)


def probe(loaded: LoadedTokenizer, files: TokenizerFiles) -> None:
    """Checks new tables before they see a document. A difference that is not binding is an issue."""
    if not loaded.is_comparable:
        return
    texts, encoder = probe_texts(files.spec), loaded.encoder()
    ids = ids_of_each(encoder, Strings.of([text.encode() for text in texts]))
    loaded.spare_encoders.append(encoder)  # setting up its caches takes as long as encoding 10 MB
    document = f"the probe text for {files.name}"
    found = [
        (text, why) for text, each in zip(texts, ids, strict=True) if (why := loaded.difference(text, each))
    ]
    for text, why in found:
        if is_binding(loaded, text):
            raise error(document, why)
    loaded.issues += [warning(document, why) for _, why in found[:1]]


def error(document: str, why: str) -> CompatibilityError:
    what = f"the kernel and tokenizers disagree on {document}; nothing was published"
    fix = f"run it again with {_WAY_OUT}, and report this as a bug in tokbin"
    return CompatibilityError(Code.ENGINES_DISAGREE, what, why, fix)


def warning(document: str, why: str) -> Issue:
    message = (
        f"the kernel and tokenizers disagree on {document}: {why}. The kernel follows tokenizers 0.23, from "
        "which 1.x is known to differ on such text. Install 0.23 to see which is right, or take the ids "
        f"of 1.x with {_WAY_OUT}; a finished split also needs --overwrite"
    )
    return Issue(Code.ENGINES_DISAGREE, "warning", message)


MOST_ADDED_TOKENS = 32  # of the special ones, and of the others

# Only characters of Unicode 9 or earlier, on which the releases of `tokenizers` agree.
_TEXTS = [
    "The quick brown fox, having read all the international news, jumps over the lazy dog.",
    " It's they'RE we've I'M you'll he'd don't DON'T 'tis o'clock rock'n'roll it\u2019s ''s\t's\f'd x'\u017f",
    "camelCase HTTPServer XMLHttpRequest snake_case iPhone McDonald's \u01c5ungla \u0130stanbul STRASSE",
    "0 12 345 6789 1234567890 3.14 1,000,000 -1e10 0xFF a1b22c333 x\u00b2 \u00bd \u2167 \u0663\u0664\u0665",
    "a  b   c\t\td \t e\n\nf\n \ng \n\n1\r\n\r\nh\rj\v\f\x1c\x85k\u00a0l\u2003 m\u2028n\u3000\u3000o  ",
    "\n",
    "   ",
    "def main():\n    if x[0] != y['k']:\n        return {\"a\": -1}  # done\n\n\n\t\t}\n});\n/* a *//\n/b",
    '<p class="a">&amp;</p> file:///usr/a?b=c#d $5 @you ...!!!\n\n?! -- \\n _a .b \u2581c \u2581\u2581',
    "\x00\x01!\x04!\x1b[0m\x7f \u00ad \u200b\u200d \ufeff \ufffd \ue000",
    "Où est le café? Größe, mañana, Łódź, Tiếng Việt. Привет, мир! Ελληνικά. Հայերեն ქართული",
    "中文的句子没有空格，直到2024年。日本語のテキスト、カタカナー。한국어 문장입니다 abc漢字123かな",
    "مَرْحَبًا بالعالم שָׁלוֹם नमस्ते दुनिया বাংলা ভাষা தமிழ் ภาษาไทยที่นี่ ግዕዝ",
    "e\u0301 A\u030a a\u0302\u0323 \u0301\u0301 1\u20e3 \u212b \u0958 \u1112\u1161\u11ab \u304b\u3099 \ufb01",
    "🙂 👍🏽 👨\u200d👩\u200d👧 🇫🇷 ❤\ufe0f → ∑ € \U0001d400\U0001d7d8 \U00020000",
    f"{'=' * 80}\n{' ' * 70}{'ab' * 150} {'7' * 70}",  # longer than a block, and than a cache's key
]


def probe_texts(spec: dict[str, Any]) -> list[str]:
    """For a tokenizer.json that the kernel has accepted."""
    texts = list(_TEXTS)
    for is_special in (True, False):
        tokens = [one["content"] for one in spec.get("added_tokens") or () if one["special"] is is_special]
        for token in tokens[:: len(tokens) // MOST_ADDED_TOKENS + 1]:
            texts.append(f"{token}a {token} b{token}{token}\n{token[:-1]}")
    return texts
