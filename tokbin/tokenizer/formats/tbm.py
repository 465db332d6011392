"""TinyBPE's models: a header, the bytes' ids, then a merge a line. Merge k makes the id 256 + k."""

from __future__ import annotations

from typing import Any

from tokbin.storage import Location
from tokbin.tokenizer.formats import byte_level
from tokbin.tokenizer.formats.byte_level import Parts, cannot_hold, damaged, numbered_lines

FORM = "a .tbm file"
_HEADER = b"TinyBPE Model v1"
_MOST_BYTES = 1 << 28  # each line can double a token's length


def recognises(name: str, data: bytes) -> bool:
    return name.endswith(".tbm") or data.startswith(b"TinyBPE Model")


def read(
    file: Location, data: bytes, pattern: str, special: byte_level.SpecialTokens | None
) -> dict[str, Any]:
    lines = numbered_lines(data)

    def numbers(numbered: tuple[int, bytes] | None, count: int, limit: int) -> tuple[int, list[int]]:
        if numbered is None:
            raise damaged(file, None, "it ends before its merges begin")
        number, line = numbered
        words = line.split()
        if len(words) != count or not all(w.isdigit() and len(w) < 10 and int(w) < limit for w in words):
            raise damaged(file, number, f"{line[:60]!r} is not {count} number(s) below {limit}")
        return number, list(map(int, words))

    if next(lines, (1, b""))[1].strip() != _HEADER:
        raise damaged(file, 1, f"it does not begin with {_HEADER.decode()!r}")
    number, (n_listed,) = numbers(next(lines, None), 1, 257)
    if n_listed not in (0, 256):
        raise damaged(file, number, "the number of byte ids must be 0 or 256")
    by_id: dict[int, bytes] = {}
    for byte in range(256):
        number, (its_id,) = numbers(next(lines, None), 1, 256) if n_listed else (number, [byte])
        if its_id in by_id:
            raise damaged(file, number, f"two bytes have the id {its_id}")
        by_id[its_id] = bytes([byte])

    tokens, merges, size = {token: its_id for its_id, token in by_id.items()}, [], 0
    for numbered in lines:
        number, (left, right) = numbers(numbered, 2, len(tokens))
        token = by_id[left] + by_id[right]
        if token in tokens:
            raise damaged(file, number, f"it makes {token[:60]!r} again, which has the id {tokens[token]}")
        if (size := size + len(token)) > _MOST_BYTES:
            raise damaged(file, number, f"its tokens come to more than {_MOST_BYTES >> 20} MiB")
        by_id[len(by_id)], tokens[token] = token, len(tokens)
        merges.append((by_id[left], by_id[right]))
    return byte_level.byte_level_spec(tokens, merges, pattern, byte_level.numbered(special, by_id))


def write(parts: Parts) -> bytes:
    tokens, merges = parts.tokens, parts.merges
    if parts.internal:
        raise cannot_hold(FORM, "it is a Pruned BPE, and TinyBPE has no internal tokens")
    byte_ids = [tokens[bytes([byte])] for byte in range(256)]
    if max(byte_ids) > 255:
        raise cannot_hold(FORM, "its bytes do not have the ids 0 to 255")
    if parts.ignore_merges or len(merges) != len(tokens) - 256:
        merges = byte_level.effective(merges)
    if whole := byte_level.unreached(tokens, merges):
        raise cannot_hold(FORM, f"no merging makes {len(whole):,} of its tokens, such as {whole[0]!r}")
    lines = [_HEADER, *(b"%d" % n for n in ([0] if byte_ids == sorted(byte_ids) else [256, *byte_ids]))]
    for number, (left, right) in enumerate(merges, 256):
        if tokens[left + right] != number or max(tokens[left], tokens[right]) >= number:
            raise cannot_hold(FORM, f"its ids do not follow its merges, from the token {left + right!r} on")
        lines.append(b"%d %d" % (tokens[left], tokens[right]))
    return b"\n".join(lines) + b"\n"
