"""Checking a pack as unpacking would, without writing anything."""

from __future__ import annotations

from tokbin.errors import IntegrityError
from tokbin.manage.packs.archives import open_archive
from tokbin.manage.packs.chain import Chain, depth_in_chain
from tokbin.manage.packs.contents import MANIFEST, version_of
from tokbin.manage.packs.old_pack import OldPack
from tokbin.manage.packs.supply import PackSupply
from tokbin.manage.report import Problem, VerifyReport
from tokbin.progress import Journal, Observer
from tokbin.storage import Location


def verify_pack(location: Location, observer: Observer | None = None) -> VerifyReport:
    """Goes on after a damaged shard, but not after a damaged record or a break in a tar."""
    journal, problems, n_files, n_bytes = Journal(observer), [], 0, 0
    try:
        with open_archive(location) as archive:
            if version_of(archive.manifest, f"{location}/{MANIFEST}") == 1:
                chain, files = None, OldPack(archive).files(journal)
            else:
                supply = PackSupply(archive, location)
                chain, files = Chain(supply.contents, supply.label), supply.files(journal)
            for path, pieces in files:
                n_files += 1
                if chain:
                    chain.admit(path)
                if chain and depth_in_chain(path) < 2:
                    chain.follow(path, record := b"".join(pieces))
                    n_bytes += len(record)
                    continue
                try:
                    n_bytes += sum(map(len, pieces))
                except IntegrityError as error:
                    problems.append(_problem(error))
    except IntegrityError as error:
        problems.append(_problem(error))
    return VerifyReport(location.public, n_files, n_bytes, list(dict.fromkeys(problems)))


def _problem(error: IntegrityError) -> Problem:
    return Problem(error.what.rpartition(" is damaged")[0], error.why)
