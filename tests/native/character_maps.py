"""Makes SentencePiece's precompiled character maps, which `tokenizers` can only read."""

import struct


def character_map(replacements: dict[str, str]) -> bytes:
    """A double array in which each node has a block of 256 units to itself, then the replacements."""
    units, texts = [256 << 10] + [0] * 511, b""
    for key, replacement in replacements.items():
        block = 256
        for byte in key.encode():
            place = block ^ byte
            if not units[place]:
                units[place] = (place ^ len(units)) << 10 | byte
                units += [0] * 256
            block = place ^ units[place] >> 10
        units[place] |= 1 << 8
        units[block] = 1 << 31 | len(texts)
        texts += replacement.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts
