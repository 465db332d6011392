"""What the first release of schema 2 wrote must stay readable."""

import json

from support import ROOT

import tokbin


def test_the_stored_schema_2_corpus_opens_whole():
    corpus = ROOT / "tests/data/schema-2/corpus"
    expected = json.loads((corpus.parent / "expected.json").read_text())
    assert tokbin.verify_source(corpus).ok
    for key, held in expected["documents"].items():
        source = tokbin.read_source(corpus / key.split()[0], key.split()[1])
        assert [[source.id_of_doc(i), source.doc(i).tolist()] for i in range(source.n_docs)] == held
    loader = tokbin.Loader(tokbin.Mixture.from_config(corpus), 8, 4, state=expected["loader_state"])
    assert next(iter(loader)).tokens.tolist() == expected["next_batch"]
