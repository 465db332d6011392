"""`verify`: whether every file that mix.json and meta.json lead to is whole."""

from __future__ import annotations

from tokbin.errors import Code, ConfigError, FormatError, Issue
from tokbin.format import names
from tokbin.format.mix import read_mix
from tokbin.manage.damage import Check
from tokbin.manage.inventory import has_lost_its_meta, sources_at
from tokbin.manage.packs.archives import is_pack
from tokbin.manage.packs.verify import verify_pack
from tokbin.manage.report import Problem, VerifyReport
from tokbin.progress import Journal, Observer
from tokbin.storage import Location, PathLike, locate


def verify_source(path: PathLike, *, observer: Observer | None = None) -> VerifyReport:
    """Of a source, a corpus or a pack. Damage goes into the report, and is not raised."""
    location = locate(path)
    if is_pack(location):
        return verify_pack(location, observer)
    check, sources = Check(Journal(observer)), sources_at(location)
    mixed = _sources_in_mix(location, check) if sources != [location] else set()
    for name in sorted(mixed - {source.name for source in sources}):
        check.problems.append(Problem(str(location / name), "mix.json names it, but it is not there"))
    for source in sources:
        try:
            check.add_source(source)
        except FormatError as error:
            if error.code == Code.UNFINISHED_SOURCE and has_lost_its_meta(source):
                check.problems.append(Problem(str(source / names.META), "it is not there"))
                continue
            if sources == [location] or error.code != Code.UNFINISHED_SOURCE:
                raise
            if source.name in mixed:
                check.problems.append(
                    Problem(str(source / names.META), "mix.json names this source, but it is unfinished")
                )
            else:
                check.journal.note(Issue(error.code, "warning", f"{error.what}, and was not checked"))
    n_bytes = check.hash_files()
    return VerifyReport(
        location.public, len(check.files) + check.n_records, n_bytes, sorted(check.problems, key=str)
    )


def _sources_in_mix(corpus: Location, check: Check) -> set[str]:
    try:
        weights = read_mix(corpus) if (corpus / names.MIX).stat() else {}
    except ConfigError as error:
        check.problems.append(Problem(str(corpus / names.MIX), error.why))
        return set()
    return {name for name, weight in weights.items() if weight}
