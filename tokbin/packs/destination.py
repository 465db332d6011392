"""Where a pack's files go: what is there already, whether the rest fits, and publishing."""

from __future__ import annotations

from contextlib import suppress

from tokbin.errors import (
    Code,
    ConfigError,
    FormatError,
    IntegrityError,
    MissingFileError,
    ResumeError,
    StorageError,
)
from tokbin.format import names
from tokbin.format.inventory import fault_in
from tokbin.format.meta import Meta
from tokbin.legacy.source import note_replacement
from tokbin.packs.chain import depth_in_chain
from tokbin.packs.contents import Contents
from tokbin.storage import Location, concurrently
from tokbin.storage.base import width_for


class Destination:
    def __init__(self, target: Location, contents: Contents, overwrite: bool) -> None:
        self._target, self._contents, self._overwrite = target, contents, overwrite
        self._swaps: dict[str, tuple[bytes, str | None]] = {}
        self.replaced: list[Location] = []
        in_builds = [path for path in contents.files if depth_in_chain(path)]
        self.builds = sorted({"/".join(path.split("/")[:2]) for path in in_builds})
        self._listed = self._list_builds()  # spares a request for each file that is absent
        found = concurrently(self._holds, in_builds, width_for(target))
        self.kept = {path for path, is_held in zip(in_builds, found, strict=True) if is_held}

    def place(self, path: str) -> Location:
        return self._target / (path if self._contents.is_corpus else path.partition("/")[2])

    def claim(self, path: str, data: bytes) -> None:
        """Notes a meta.json or mix.json for publishing, unless another is in its way."""
        place = self.place(path)
        try:
            held, token = place.read_versioned()
        except MissingFileError:
            self._swaps[path] = data, None
            return
        if held == data:
            return
        if not self._overwrite:
            raise in_the_way(place if path == names.MIX else place.parent)
        if path != names.MIX:
            _refuse_namesakes(held, data, place)
            self.replaced.append(place.parent)
        self._swaps[path] = data, token

    def publish(self) -> bool:
        """Says whether there was anything to publish."""
        present = self._list_builds()
        for path in self._contents.files:
            if depth_in_chain(path) and path not in present:
                raise _conflict(self.place(path), "it was removed")
        for source in self.replaced:
            note_replacement(source)
        for path in sorted(self._swaps, key=lambda path: path == names.MIX):  # mix.json names the sources
            data, token = self._swaps[path]
            if not self.place(path).swap(data, token) and self.place(path).read() != data:
                raise _conflict(self.place(path), "something else wrote it")
        for build in self.builds:
            with suppress(StorageError):  # a role may lack the right to delete
                self.place(build).discard_pending()
        return bool(self._swaps)

    def _holds(self, path: str) -> bool:
        return path in self._listed and not fault_in(self.place(path), self._contents.files[path])

    def _list_builds(self) -> set[str]:
        return {f"{build}/{entry.name}" for build in self.builds for entry in self.place(build).walk()}


def in_the_way(place: Location) -> ConfigError:
    fix = "add --overwrite, or choose another place with --into or --name"
    return ConfigError(Code.TARGET_EXISTS, f"{place} exists", "it differs from the pack's", fix)


def check_room(target: Location, n_bytes: int) -> None:
    if (free := target.free_bytes()) is not None and free < n_bytes:
        why = f"it needs {n_bytes:,} bytes, and {free:,} are free"
        fix = "free some space, or choose another disk with --into"
        raise StorageError(Code.DISK_FULL, f"no room to unpack into {target}", why, fix)


def _refuse_namesakes(held: bytes, new: bytes, place: Location) -> None:
    """A build is written into its folder, which must not be that of other, published bytes."""
    with suppress(FormatError, IntegrityError):  # then nothing readable is there to protect
        old = {build.name: build for build in Meta.parse(held, place).builds}
        for build in Meta.parse(new, place).builds:
            other = old.get(build.name, build)
            if (other.plan_sha256, other.manifest_sha256) != (build.plan_sha256, build.manifest_sha256):
                what, why = f"{place.parent / build.name} exists", "the pack has other files under that name"
                raise ConfigError(Code.TARGET_EXISTS, what, why, f"first run: tokbin rm {place.parent}")


def _conflict(place: Location, why: str) -> ResumeError:
    what = f"{place} changed while the pack was being unpacked"
    return ResumeError(Code.PUBLISH_CONFLICT, what, why, "run the same command again")
