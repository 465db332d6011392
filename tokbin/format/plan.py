"""plan.json: everything that decides a build's bytes. Its hash is the build's name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tokbin.errors import MissingFileError, damaged
from tokbin.format import names, records
from tokbin.format.meta import PublishedBuild, Vocabulary
from tokbin.format.settings import Settings
from tokbin.storage import Location

# Raised when a unit's records could change, since shards of two versions might then lose or repeat some.
READER_VERSION = 3


class InputFile(NamedTuple):
    root: int  # an index into the plan's roots
    name: str
    size: int
    version: str


class Unit(NamedTuple):
    """A run of whole files, or bytes start to stop of one file."""

    first_file: int
    n_files: int
    start: int
    stop: int  # for a run, the sum of its sizes

    @property
    def size(self) -> int:
        return self.stop - self.start


class StoredFile(NamedTuple):
    size: int
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> StoredFile:
        return cls(len(data), records.sha256(data))


class EngineVersion(NamedTuple):
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class UnitPlan:
    """Input files cut into units: all that workers and their schedule need of a plan, whatever the work."""

    settings: Settings
    engine: EngineVersion
    roots: list[str]
    files: list[InputFile]
    units: list[Unit]

    @cached_property
    def data(self) -> bytes:
        return records.dump(self)

    @cached_property
    def sha256(self) -> str:
        return records.sha256(self.data)

    @property
    def name(self) -> str:
        return self.sha256[:16]

    def path_of(self, file: InputFile) -> str:
        return f"{self.roots[file.root].rstrip('/')}/{file.name}"

    def files_of(self, unit: Unit) -> list[InputFile]:
        return self.files[unit.first_file : unit.first_file + unit.n_files]

    def input_differences(self, other: UnitPlan) -> list[str]:
        if (self.roots, self.files) == (other.roots, other.files):
            return []
        mine, theirs = ({plan.path_of(file): file[2:] for file in plan.files} for plan in (self, other))
        found = [
            f"{path} has changed" for path, identity in mine.items() if theirs.get(path, identity) != identity
        ]
        found += [f"{path} is gone" for path in mine if path not in theirs]
        found += [f"{path} is new" for path in theirs if path not in mine]
        return found or ([] if list(mine) == list(theirs) else ["the inputs are in another order"])


@dataclass(frozen=True)
class Plan(UnitPlan):
    settings: Settings
    vocabulary: Vocabulary
    tokenizer_files: dict[str, StoredFile]
    engine: EngineVersion
    base: dict[str, list[str]]  # the builds that each of its splits had when it was planned
    inputs: list[str]  # as given, made absolute, so that --resume can list them again
    roots: list[str]
    files: list[InputFile]
    units: list[Unit]
    appends: bool = False  # to the builds in base, which it otherwise replaces
    nonce: str | None = None  # sets apart a build without input files, whose plan does not decide its content
    reader: int = 1  # READER_VERSION when it was planned

    def __post_init__(self) -> None:
        expected = {names.TOKENIZER, names.TOKENIZER_CONFIG}
        records.require(set(self.tokenizer_files) == expected, "it names other tokenizer files")

    def differences(self, other: Plan) -> list[str]:
        """How other departs from this plan in settings, tokenizer or inputs."""
        if (self.nonce is None) != (other.nonce is None):
            return ["one is built from files, and the other is not"]
        inputs = self.input_differences(other)
        # The unit size follows the inputs' total, so it is news only where they are the same.
        settings = replace(other.settings, unit_size=self.settings.unit_size) if inputs else other.settings
        return [*self.vocabulary.differences(other.vocabulary), *self.settings.differences(settings), *inputs]

    @classmethod
    def parse(cls, data: bytes, path: Location) -> Plan:
        plan = records.parse(cls, data, path)
        vars(plan)["data"] = data  # another release may spell the same plan differently
        return plan


def read_checked(path: Location, sha256: str) -> bytes:
    try:
        data = path.read()
    except MissingFileError:
        raise damaged(path, "it is not there") from None
    if records.sha256(data) != sha256:
        raise damaged(path, "its SHA-256 is not the one recorded")
    return data


def read_plan(source: Location, build: PublishedBuild) -> Plan:
    path = source / build.name / names.PLAN
    return Plan.parse(read_checked(path, build.plan_sha256), path)
