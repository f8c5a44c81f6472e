"""Plain-text tables for the terminal."""

from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    """Names and comments come from users and servers, so they may not move the cursor."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *(["-" if cell is None else printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)
