"""What the readers of vocabularies with a token or a merge a line share."""

from collections.abc import Container, Iterator

from tokbin.errors import Code, ConfigError


def numbered_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Without the empty ones."""
    lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def damaged(file: object, line: int | None, why: str) -> ConfigError:
    what = f"{file}, line {line}: the vocabulary is damaged" if line else f"{file} is damaged"
    return ConfigError(Code.DAMAGED_VOCABULARY, what, why, "fetch or write the file again")


def check_bytes(file: object, tokens: Container[bytes]) -> None:
    """`tokenizers` would drop a byte that has no token, and say nothing."""
    if missing := [byte for byte in range(256) if bytes([byte]) not in tokens]:
        raise damaged(file, None, f"{len(missing)} of the 256 bytes have no token, first 0x{missing[0]:02x}")
