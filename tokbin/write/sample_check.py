"""The driver's comparison of the workers' samples with `tokenizers`."""

from __future__ import annotations

from collections.abc import Callable

from tokbin.errors import Issue, TokbinError
from tokbin.format.run_files import Disagreement
from tokbin.storage import Location
from tokbin.tokenizer import agreement
from tokbin.tokenizer.loaded import LoadedTokenizer
from tokbin.tokenizer.spelt_out import SpeltOut
from tokbin.write.encoding import Sample


class SampleCheck:
    """Judges a build's samples. The worst disagreement is stored with the build, and holds for later runs."""

    def __init__(self, folder: Location, name: Callable[[Disagreement], str]) -> None:
        """`name` says which document it is in."""
        self._folder, self._name = folder, name
        self._found: Disagreement | None = None
        self._spelt_out = SpeltOut()

    def fails(self, tokenizer: LoadedTokenizer, unit: int, samples: list[Sample | SpeltOut]) -> bool:
        """Whether the build must stop, and `check` will raise."""
        for sample in samples:
            if isinstance(sample, SpeltOut):
                self._spelt_out.add(sample)
            elif not self._has_failed and (why := tokenizer.difference(sample.text, sample.ids)):
                is_binding = agreement.is_binding(tokenizer, sample.text)
                # One warning is enough, and it must not replace what another driver has found.
                if is_binding or not (self._found or Disagreement.read(self._folder)):
                    self._found = Disagreement(unit, sample.document, why, is_binding)
                    self._found.write(self._folder)
        return self._has_failed

    @property
    def _has_failed(self) -> bool:
        return bool(self._found and self._found.is_binding)

    def check(self) -> list[Issue]:
        """Raises for what any driver of this build has found, or gives what there is to say."""
        if not (found := Disagreement.read(self._folder) or self._found):
            return self._spelt_out.issues()
        if found.is_binding:
            raise self.error(found)
        return [agreement.warning(self._name(found), found.why), *self._spelt_out.issues()]

    def error(self, found: Disagreement | None = None) -> TokbinError:
        found = found or self._found
        assert found
        return agreement.error(self._name(found), found.why)
