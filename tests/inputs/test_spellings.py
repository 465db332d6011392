"""However the same documents are written down and cut into units, they are read alike."""

import json
import random

import pytest
from support import COMPRESSORS, make_texts, write_bytes

from tokbin.inputs import reader

NOISE = [None, 1.5, float("nan"), "text", {"text": "a decoy"}, [[]], True, 10**30]


def records(rng, texts):
    """The records, and the field that names their text."""
    field = rng.choice(["text", "text", "meta.body", "текст"])
    made = []
    for text in texts:
        *outer, key = [rng.choice([step] * 8 + [step.upper(), f" {step} "]) for step in field.split(".")]
        entries = [(outer[0], {key: text}) if outer else (key, text), ("noise", rng.choice(NOISE))]
        made.append(dict(rng.sample(entries, 2)))
    return made, field


def as_lines(rng, texts):
    made, field = records(rng, texts)
    newline = rng.choice(["\n", "\r\n"])
    lines = (
        json.dumps(record, ensure_ascii=rng.random() < 0.5) + newline * rng.choice([1, 1, 3])
        for record in made
    )
    content = "".join(lines)
    name = rng.choice(["a.jsonl", "a.NDJSON", "a.json"])
    return name, rng.choice([content, content.rstrip(), newline + content]), {"field": field}


def as_items(rng, texts):
    made, field = records(rng, texts)
    options = {"indent": rng.choice([None, 0, 2, "\t"]), "ensure_ascii": rng.random() < 0.5}
    content = json.dumps(made, **options)
    if options["indent"] is not None and rng.random() < 0.5:
        content = "\n".join(json.dumps(record, **options) for record in made)
    return (
        rng.choice(["a.json", "a.jsonl"]),
        content.replace("\n", rng.choice(["\n", "\r\n"])),
        {"field": field},
    )


def as_text(rng, texts):
    content = rng.choice(["<sep>", "\n<sep>\n"]).join([*texts, *[""] * rng.randint(0, 1)])
    return "a.TXT", content.replace("\n", rng.choice(["\n", "\r\n"])), {"separator": "<sep>"}


@pytest.mark.parametrize("spell", [as_lines, as_items, as_text])
@pytest.mark.parametrize("seed", range(40))
def test_each_spelling_gives_the_same_documents(tmp_path, read, monkeypatch, spell, seed):
    rng = random.Random(seed)
    texts = [f"{text}." for text in make_texts(30, seed, 20)]
    texts = [text.replace("\r", "") for text in texts] if spell is as_text else texts
    name, content, settings = spell(rng, texts)
    encoding = rng.choice(["utf-8"] * 4 + ["utf-16-le", "utf-16-be", "utf-32-le", "gb18030"])
    if encoding == "gb18030":
        settings["encoding"] = encoding
    elif encoding != "utf-8" or rng.random() < 0.3:
        content = "\ufeff" + content
    path = write_bytes(tmp_path / (name + rng.choice([*COMPRESSORS, *[""] * 6])), content.encode(encoding))
    path = path.rename(tmp_path / rng.choice([name, path.name]))  # compression is told by content

    monkeypatch.setattr(reader, "BATCH_BYTES", rng.choice([5, 100, 5000]))
    cuts = rng.choices(range(path.stat().st_size), k=rng.choice([0, 3, 60]))
    assert list(read(path, [*cuts, *range(rng.choice([0, 5]))], **settings).values()) == texts
