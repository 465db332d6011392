"""Holds a pack's files to the hashes that its sources' own records give, before any is written."""

from __future__ import annotations

from tokbin.format import names, records
from tokbin.format.manifest import Manifest
from tokbin.format.meta import Meta
from tokbin.format.plan import Plan
from tokbin.packs.contents import MOST_RECORD_BYTES, Contents, damaged_pack
from tokbin.storage import LocalPath


def depth_in_chain(path: str) -> int:
    """0 for mix.json and meta.json, 1 for the plans and manifests that they name, and 2 for the rest."""
    parts = path.split("/")
    if len(parts) < 3:
        return 0
    is_record = parts[2] == names.PLAN or names.SHARD_PATTERN.fullmatch(parts[2].removesuffix(".json"))
    return 1 if is_record else 2


class Chain:
    def __init__(self, contents: Contents, label: str) -> None:
        self._files, self._label = contents.files, label
        self._named = {f"{source}/{names.META}" for source in contents.sources}
        if contents.is_corpus:
            self._named.add(names.MIX)
        if (depths := list(map(depth_in_chain, self._files))) != sorted(depths):
            raise damaged_pack(label, "its files are out of order")

    def admit(self, path: str) -> None:
        if path not in self._named:
            raise damaged_pack(self._label, f"it holds {path}, which belongs to none of its sources")
        if depth_in_chain(path) < 2 and self._files[path].size > MOST_RECORD_BYTES:
            raise damaged_pack(self._label, f"{path} is too large for a record")

    def follow(self, path: str, record: bytes) -> None:
        folder, _, name = path.rpartition("/")
        for child, sha256 in _hashes_in(name, record, LocalPath(f"{self._label}/{path}")).items():
            child = f"{folder}/{child}"
            if child not in self._files or self._files[child].sha256 != sha256:
                raise damaged_pack(f"{self._label}/{child}", f"the pack lacks the file that {path} records")
            self._named.add(child)


def _hashes_in(name: str, record: bytes, where: LocalPath) -> dict[str, str]:
    if name == names.MIX:
        return {}
    if name != names.META:
        is_plan = name == names.PLAN
        files = (
            Plan.parse(record, where).tokenizer_files
            if is_plan
            else records.parse(Manifest, record, where).files
        )
        return {child: file.sha256 for child, file in files.items()}
    hashes = {}
    for build in Meta.parse(record, where).builds:
        hashes[f"{build.name}/{names.PLAN}"] = build.plan_sha256
        for shard, sha256 in zip(build.shards, build.manifest_sha256, strict=True):
            hashes[f"{build.name}/{names.manifest_file(shard)}"] = sha256
    return hashes
