"""The .tbm and Pruned BPE files, written out by hand here, and damage to every kind of file."""

import pytest

import tokbin
from tests.tokenizer.formats.vocabularies import BYTES, ids_of, ranks_of, recipe_of, write_ranks
from tokbin.errors import Code
from tokbin.tokenizer.files import TokenizerFiles, fetch
from tokbin.tokenizer.formats.assemble import byte_level_spec
from tokbin.tokenizer.formats.pruned_files import to_texts
from tokbin.tokenizer.formats.split_patterns import NAMES

TBM = "TinyBPE Model v1\n0\n97 98\n256 99\n"
BYTE_LINES = "".join(f"{n}\t(-1, -1)\t{chr(n) if 32 <= n < 128 else bytes([n])!r}\t-1\n" for n in range(256))
# The internal "ab" merges before the visible "bc", though its id is higher.
VISIBLE = BYTE_LINES + "256\t(98, 99)\t'bc'\t257\n257\t(259, 100)\t'abd'\t258\n258\t(-1, -1)\t'<_EOS_>'\t-1\n"
INTERNAL = "259\t(97, 98)\t'ab'\t256\n"


@pytest.fixture
def folder(tmp_path):
    write_ranks(tmp_path / "a.tiktoken", ranks_of(b"ab", b"abc"))
    for name, text in {"a.tbm": TBM, "vocab.txt": VISIBLE, "inter_vocab.txt": INTERNAL}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_tbm_file_numbers_its_merges(folder):
    files = fetch(folder / "a.tbm", pattern="none", special_tokens={"<a>": None, "<b>": 300, "<c>": None})
    assert ids_of(files, ["abc ab<a><b><c>"], parse_special=True) == [[257, 32, 256, 258, 300, 301]]


def test_a_tbm_file_may_renumber_the_bytes(tmp_path):
    ids = "".join(f"{(byte + 1) % 256}\r\n" for byte in range(256))
    (tmp_path / "model").write_bytes(f"TinyBPE Model v1\r\n256\r\n{ids}98 99\r\n".encode())
    assert ids_of(fetch(tmp_path / "model", pattern="gpt2"), ["abc"]) == [[256, 100]]


@pytest.mark.parametrize("name", ["", "vocab.txt", "inter_vocab.txt"])
def test_pruned_files_merge_by_rank_and_hide_internal_tokens(folder, name):
    files = fetch(folder / name, pattern="gpt2")
    assert ids_of(files, ["abc", "bc abd<_EOS_>"], parse_special=True) == [[97, 98, 99], [256, 32, 257, 258]]
    assert to_texts(files.spec) == {"vocab.txt": VISIBLE.encode(), "inter_vocab.txt": INTERNAL.encode()}


@pytest.mark.parametrize("name", NAMES)
def test_each_named_pattern_runs_on_the_kernel(name):
    files = TokenizerFiles.of("bytes", byte_level_spec(BYTES, [], name, {}))
    assert recipe_of(files).engine_version.name == ("tokenizers" if name == "none" else "native")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("a.tiktoken", "YWI= 256", "YW*= 256", "line 257.*not a token in base64"),
        ("a.tiktoken", "YWI= 256", "YWI=", "line 257.*not a token in base64"),
        ("a.tiktoken", "YWJj 257\n", "YWJj 25", "line 258.*line 26 has the same"),
        ("a.tiktoken", "YWJj", "YWI=", "line 258.*line 257 has the same"),
        ("a.tiktoken", " 257", " -1", "line 258.*out of range"),
        ("a.tiktoken", "YQ== 97\n", "", "first 0x61"),
        ("a.tbm", "v1", "v2", "line 1.*does not begin"),
        ("a.tbm", "\n0\n", "\n7\n", "line 2.*0 or 256"),
        ("a.tbm", "\n0\n97 98\n256 99", "\n256\n1\n1", "line 4.*two bytes"),
        ("a.tbm", "\n0\n97 98\n256 99", "\n256\n1", "ends before"),
        ("a.tbm", "256 99", "257 99", "line 4.*below 257"),
        ("a.tbm", "256 99", "97 98", "line 4.*again"),
        ("vocab.txt", "'bc'", "'bc", "line 257.*is not an id"),
        ("vocab.txt", "'bc'", "'b' + c", "line 257.*is not an id"),
        ("vocab.txt", "'bc'", "'bx'", "line 257.*halves spell"),
        ("vocab.txt", "'bc'\t257", "'bc'\t258", "line 258.*used twice"),
        ("vocab.txt", "256\t(98", "255\t(98", "line 257.*id 255"),
        ("vocab.txt", "'bc'", "'a'", "line 257.*listed twice"),
        ("inter_vocab.txt", INTERNAL, "", r"/vocab.txt, line 258.*half 259"),
        ("inter_vocab.txt", "(97, 98)", "(259, 98)", "inter_vocab.txt, line 1.*halves spell"),
    ],
)
def test_damage_is_named_with_its_line(folder, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    with pytest.raises(tokbin.ConfigError, match=f"(?s){message}") as caught:
        fetch(folder / name, pattern="gpt2")
    assert caught.value.code == Code.DAMAGED_VOCABULARY


@pytest.mark.parametrize("name", ["a.tiktoken", "a.tbm", "vocab.txt"])
def test_a_pattern_is_never_guessed(folder, name):
    with pytest.raises(tokbin.ConfigError, match="needs a split pattern"):
        fetch(folder / name)


@pytest.mark.parametrize("option", [{"pattern": "gpt2"}, {"special_tokens": ["<a>"]}, {"revision": "main"}])
def test_an_option_that_would_have_no_effect_is_refused(tiny, option):
    with pytest.raises(tokbin.ConfigError, match="must be left out"):
        fetch(tiny, **option)


def test_a_sentencepiece_model_is_called_one(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02")
    with pytest.raises(tokbin.ConfigError, match="it is a SentencePiece model"):
        fetch(tmp_path)
