"""Runs the encoders on text in memory, on one core and with cold caches."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.build.bench import Bench
from benchmarks.build.contenders.in_memory import save_texts
from benchmarks.build.job import Report
from benchmarks.harness import forks, loopback
from benchmarks.harness.venvs import GIGATOKEN, ORACLE, SNAPTOKENS, TOKENIZERS_1, Peer


@dataclass(frozen=True)
class Encoder:
    module: str
    peer: Peer | None = None
    can_fork: bool = True
    """If not, each run loads the tokenizer in a fresh process."""

    @property
    def name(self) -> str:
        return self.peer.name if self.peer else "tokbin"

    def once(self, bench: Bench, texts: Path, *, with_eos: bool = False) -> Report:
        """In a fresh process."""
        with bench.job([texts], with_eos=with_eos) as job:
            bench.run_contender(self._python(), self.module, job, bench.cores[-1:])
            return job.read_report()

    @contextmanager
    def loaded(self, bench: Bench) -> Iterator[Callable[[Path], Report]]:
        """Loads the tokenizer once, and encodes each input in a fork of that process."""
        with bench.job([], with_eos=False) as job:
            command = job.command(self._python(), self.module)
            with forks.start(command, bench.cores[-1:], loopback.environment(bench.scratch)) as ask:

                def encode(texts: Path) -> Report:
                    ask(str(texts))
                    return job.read_report()

                yield encode if self.can_fork else partial(self.once, bench)

    def _python(self) -> list[str]:
        return self.peer.python() if self.peer else [sys.executable]


OURS = Encoder("tokbin_kernel")
PEERS = [
    Encoder("gigatoken_kernel", GIGATOKEN),
    Encoder("snaptokens_kernel", SNAPTOKENS, can_fork=False),  # a fork lacks its pool of threads
    Encoder("tokenizers1_kernel", TOKENIZERS_1),
]
REFERENCE = Encoder("oracle", ORACLE)


def as_input(bench: Bench, texts: Iterable[str]) -> Path:
    path = bench.new_folder() / "texts"
    save_texts(texts, path)
    return path
