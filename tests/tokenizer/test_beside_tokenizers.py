"""`tokbin.Tokenizer` beside tokenizers 0.23, on random texts and options."""

import random

import pytest
import tokenizers
from support import fails

import tokbin
from tests.tokenizer.cases import HUB, files_of, needs_0x, random_text
from tokbin.errors import Code

pytestmark = needs_0x

FIELDS = ("ids", "type_ids", "attention_mask", "special_tokens_mask")


@pytest.fixture(scope="module", params=[*HUB, "sentencepiece"])
def both(request):
    files = files_of(request.param)
    parse_special = request.param in ("roberta", "t5", "sentencepiece")
    ours = tokbin.Tokenizer.load(files, parse_special=parse_special)
    assert ours.engine == "native"
    theirs = tokenizers.Tokenizer.from_str(files.data.decode())
    theirs.encode_special_tokens = not parse_special
    return ours, theirs


def random_options(rng, theirs):
    """Sets the same on the library's tokenizer."""
    options = {"add_special_tokens": rng.random() < 0.6}
    theirs.no_truncation()
    theirs.no_padding()
    if rng.random() < 0.7:
        most, side = rng.randint(4, 40), rng.choice(["left", "right"])
        strategy = rng.choice(["longest_first"] * 3 + ["only_first", "only_second"])
        options |= {"max_length": most, "truncation": strategy, "truncation_side": side}
        theirs.enable_truncation(most, strategy=strategy, direction=side)
    if rng.random() < 0.6:
        length, multiple, side = rng.choice([None, 20]), rng.choice([None, 8]), rng.choice(["left", "right"])
        options |= {
            "padding": length or True,
            "pad_to_multiple_of": multiple,
            "padding_side": side,
            "pad_id": 3,
        }
        theirs.enable_padding(direction=side, pad_id=3, length=length, pad_to_multiple_of=multiple)
    return options


def test_templates_pairs_truncation_and_padding(both):
    ours, theirs = both
    for seed in range(200):
        rng = random.Random(seed)
        options = random_options(rng, theirs)
        pairs = [(random_text(rng), random_text(rng)) for _ in range(rng.randint(1, 3))]
        items = [pair if rng.random() < 0.7 else pair[0] for pair in pairs]
        try:
            expected = theirs.encode_batch(items, add_special_tokens=options["add_special_tokens"])
        except Exception as refusal:
            assert "Truncation error" in str(refusal)
            with fails(tokbin.ConfigError, Code.BAD_ARGUMENT, "cannot truncate"):
                ours.encode_batch(items, **options)
            continue
        found = ours.encode_batch(items, **options)
        if len(items) == 1:
            found.append(ours(*items[0], **options) if items[0] is pairs[0] else ours(items[0], **options))
            expected *= 2
        for one, other in zip(found, expected, strict=True):
            assert [getattr(one, name) for name in FIELDS] == [getattr(other, name) for name in FIELDS], seed
            assert one.tokens == list(map(theirs.id_to_token, other.ids))


def test_offsets_are_the_librarys_in_bytes_and_untrimmed(both):
    ours, theirs = both
    theirs.no_truncation()
    theirs.no_padding()
    template, theirs.post_processor = theirs.post_processor, None
    texts = [random_text(random.Random(seed)) for seed in range(100)]
    expected = theirs.encode_batch(texts)
    theirs.post_processor = template
    for text, one, other in zip(texts, ours.encode_batch(texts, offsets=True), expected, strict=True):
        assert one.offsets == [tuple(len(text[:at].encode()) for at in span) for span in other.offsets]


@pytest.mark.parametrize("skip", [False, True])
def test_decoding_at_once_and_as_a_stream(both, skip):
    ours, theirs = both
    stream = ours.decode_stream(skip_special_tokens=skip)
    for seed in range(150):
        rng = random.Random(seed)
        ids = ours.encode(random_text(rng), add_special_tokens=True).ids
        for _ in range(seed % 3):  # as a model might, in the middle of a character too
            ids.insert(rng.randint(0, len(ids)), rng.choice([*ids, rng.randrange(ours.vocab_size)]))
        text = ours.decode(ids, skip_special_tokens=skip)
        assert text == theirs.decode(ids, skip_special_tokens=skip)
        assert "".join([*map(stream.step, ids), stream.finish()]) == text, seed
