"""The kernel beside tokie, for WordPiece and Unigram."""

from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

from benchmarks.build.bench import Bench
from benchmarks.build.encoders import OURS, REFERENCE, Encoder, as_input
from benchmarks.build.exactness import ask_oracle
from benchmarks.build.vocabulary import Vocabulary
from benchmarks.corpus import cuts
from benchmarks.harness import MB
from benchmarks.harness.rounds import interleave, ratio
from benchmarks.harness.tables import figure, print_table
from benchmarks.harness.venvs import TOKIE

PEER = Encoder("tokie_kernel", TOKIE)
TOKENIZERS = [
    *(f"google-bert/bert-base-{name}" for name in ("uncased", "cased", "multilingual-cased")),
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]


def measure(bench: Bench) -> list[str]:
    """Prints the table and its notes, and returns the failures."""
    parts = [part for part in bench.parts if part.name != "english"] or bench.parts
    samples = [cuts.sample(part, bench.sizes.sentencepiece, bench.new_folder()).part for part in parts]
    inputs = {sample: as_input(bench, sample.texts()) for sample in samples}
    rows, notes, failures = [], [], []
    for name in TOKENIZERS:
        each = replace(bench, vocabulary=Vocabulary.load(name, eos_token=""))
        with OURS.loaded(each) as ours, PEER.loaded(each) as theirs:
            results = [
                interleave(
                    name, {OURS.name: partial(ours, texts), PEER.name: partial(theirs, texts)}, bench.rounds
                )
                for texts in inputs.values()
            ]
        rows.append([name.partition("/")[2]])
        for sample, reports in zip(samples, results, strict=True):
            rates = [[sample.n_text_bytes / MB / run.seconds for run in runs] for runs in reports.values()]
            rows[-1].append(f"{figure(median(rates[0]))}, {ratio(*rates)}")

        oracle, _ = ask_oracle(each, samples, with_eos=False, n_text_bytes=bench.sizes.oracle / 4)
        for encoder in (OURS, PEER):
            rounds = zip(*(reports[encoder.name] for reports in results), strict=True)
            if problem := oracle.problem(
                [np.concatenate([run.checksums for run in runs]) for runs in rounds]
            ):
                notes.append(f"{name}: {encoder.name}: against {REFERENCE.name}, {problem}")
                failures += notes[-1:] if encoder is OURS else []

    title = f"WordPiece and Unigram, one core: tokbin's MB/s, and its lead over {PEER.name}"
    print_table(title, ["tokenizer", *(part.name for part in parts)], rows)
    print(*notes or [f"Both encoders' ids equal those of {REFERENCE.name} on the samples."], sep="\n")
    return failures
