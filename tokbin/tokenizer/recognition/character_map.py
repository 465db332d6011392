"""Reads SentencePiece's precompiled character map: a size, a double-array trie, and its replacements."""

import base64

import numpy as np

# `tokenizers` looks up single characters, and grapheme clusters of up to this many bytes.
_LONGEST_KEY = 5
_MOST_NODES = 1 << 17  # at one depth; NFKC's map has far fewer

# These share a cluster with what follows them, even a space. scripts/generate_word_tables.py checks the list.
PREPENDS = (
    "\u0600\u0601\u0602\u0603\u0604\u0605\u06dd\u070f\u0890\u0891\u08e2\u0d4e\U000110bd\U000110cd\U000111c2"
    "\U000111c3\U000113d1\U0001193f\U00011941\U00011a84\U00011a85\U00011a86\U00011a87\U00011a88"
    "\U00011a89\U00011d46\U00011f02"
)


def replacements(encoded: str) -> dict[str, str]:
    """Those that `tokenizers` can reach: it takes the shortest key that a cluster starts with.

    Raises ValueError or IndexError if the map is malformed.
    """
    data = base64.b64decode(encoded, validate=True)
    units = np.frombuffer(data, "<u4", int.from_bytes(data[:4], "little") // 4, 4)
    texts = data[4 + units.nbytes :] + b"\0"
    offsets, labels = units >> 10 << ((units & 1 << 9) >> 6), units & (1 << 31 | 0xFF)
    every_byte = np.arange(1, 256, dtype=np.uint32)
    found, nodes, keys = {}, offsets[:1], np.zeros((1, 0), np.uint8)
    for _ in range(_LONGEST_KEY):
        if len(nodes) > _MOST_NODES:
            raise ValueError("the map is too large")
        parents, columns = np.nonzero(labels[nodes[:, None] ^ every_byte] == every_byte)
        places = nodes[parents] ^ every_byte[columns]
        nodes = places ^ offsets[places]
        keys = np.column_stack([keys[parents], every_byte[columns].astype(np.uint8)])
        ends = units[places] & 1 << 8 != 0
        for key, start in zip(keys[ends], (units[nodes[ends]] & (1 << 31) - 1).tolist(), strict=True):
            found[key.tobytes().decode()] = texts[start : texts.index(0, start)].decode()
        nodes, keys = nodes[~ends], keys[~ends]
    return found


def keeps_words_apart(found: dict[str, str]) -> bool:
    """Whether spaces, tabs and line ends still part words afterwards, as the kernel takes for granted."""
    return all(
        text in (" ", "\t", "\n", "\r") if key[0] in "\t\n\r" else key[0] not in " " + PREPENDS
        for key, text in found.items()
    )
