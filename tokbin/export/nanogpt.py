"""nanoGPT's train.bin and val.bin."""

from __future__ import annotations

from tokbin.export.folder import Folder
from tokbin.export.layout import Layout
from tokbin.export.split import Split


class NanoGpt(Layout):
    name = "nanogpt"
    suffixes = (".bin",)

    @property
    def dtype(self) -> str:
        return "uint16"

    def check(self, splits: list[Split]) -> None:
        super().check(splits)
        if missing := sorted({"train", "val"} - set(map(self.short_name, splits))):
            self.warn(f"nanoGPT reads train.bin and val.bin, and this export has no {missing[0]}.bin")

    def write(self, split: Split, folder: Folder) -> None:
        name = f"{self.short_name(split)}.bin"
        self.write_ids(split, folder, name, split.n_tokens, split.chunks(), split.only_file)
