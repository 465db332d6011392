"""A loader's saved state, and carrying one over to a loader with other ranks, weights or sources."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tokbin.errors import Code, CompatibilityError
from tokbin.format import records
from tokbin.read.order import Phase

STATE_VERSION = 1


@dataclass(frozen=True)
class SourceMark:
    key: str  # its name when first drawn from. It seeds the shuffle, so it outlives a rename
    name: str
    fingerprint: str
    n_windows: int


@dataclass(frozen=True)
class State:
    version: int
    step: int
    seed: int
    block_size: int
    shuffle: bool
    shuffle_block: int
    sources: list[SourceMark]
    phases: list[Phase]

    def __post_init__(self) -> None:
        steps, keys = [phase.step for phase in self.phases], {mark.key for mark in self.sources}
        records.require(self.version == STATE_VERSION, f"it has version {self.version}")
        records.require(
            self.step >= 0 and steps[:1] == [0] and steps == sorted(set(steps)), "steps are out of order"
        )
        for phase in self.phases:
            is_valid = (
                phase.weights and phase.weights.keys() <= keys and all(w > 0 for w in phase.weights.values())
            )
            records.require(
                is_valid and phase.batch_size > 0, f"the weights at step {phase.step} are not valid"
            )

    def to_dict(self, step: int) -> dict[str, Any]:
        """Holds only the past: what comes next is for the loader that resumes to say."""
        past = [phase for phase in self.phases if phase.step < max(step, 1)]
        return dict(json.loads(records.dump(replace(self, step=step, phases=past))))

    def resumed_from(self, saved_dict: Mapping[str, Any]) -> State:
        """The saved past, then this state's weights and batch size from the saved step on."""
        try:
            saved = records.convert(State, dict(saved_dict))
        except (ValueError, TypeError) as error:
            raise _refusal(
                f"it is not one that this release's state_dict() gives: {error}", "pass that"
            ) from None
        for name in ("block_size", "seed", "shuffle", "shuffle_block"):
            if (then := getattr(saved, name)) != (now := getattr(self, name)):
                raise _refusal(
                    f"it has {name}={then}, and this loader has {name}={now}", f"use {name}={then}"
                )

        marks, new_keys = _match(saved.sources, self.sources)
        ahead = [replace(p, weights={new_keys[key]: w for key, w in p.weights.items()}) for p in self.phases]
        in_force = [phase for phase in ahead if phase.step <= saved.step][-1]
        phases = [phase for phase in saved.phases if phase.step < saved.step]
        if not phases or replace(in_force, step=phases[-1].step) != phases[-1]:
            phases.append(replace(in_force, step=saved.step))
        return replace(
            saved, sources=marks, phases=phases + [phase for phase in ahead if phase.step > saved.step]
        )


def _match(saved: list[SourceMark], present: list[SourceMark]) -> tuple[list[SourceMark], dict[str, str]]:
    """All sources, past and present, and the key that each present one takes."""
    marks, new_keys = {mark.key: mark for mark in saved}, {}
    unclaimed = list(saved)
    for mark in sorted(present, key=lambda mark: all(old.name != mark.name for old in saved)):
        known = next((old for old in unclaimed if old.name == mark.name), None)
        if known and known.fingerprint != mark.fingerprint:
            why = f"the source {mark.name!r} holds other data than when the state was saved"
            raise _refusal(why, "use the same build of it, or give the new data another name")
        known = known or next((old for old in unclaimed if old.fingerprint == mark.fingerprint), None)
        key = known.key if known else mark.key
        if known:
            unclaimed.remove(known)
        while not known and key in marks:
            key += "'"
        marks[key], new_keys[mark.key] = replace(mark, key=key), key
    if len(unclaimed) == len(saved):
        then, now = (", ".join(repr(mark.name) for mark in side) for side in (saved, present))
        raise _refusal(
            f"it was saved for {then}, and this loader reads other data: {now}", "use the same sources"
        )
    return list(marks.values()), new_keys


def _refusal(why: str, fix: str) -> CompatibilityError:
    return CompatibilityError(Code.OTHER_DATA, "cannot resume from this loader state", why, fix)
