"""Sizes and tables, as the commands read and print them."""

import argparse
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def printable(line: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def size_text(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{nbytes / 1024**power:.4g} {_UNITS[power]}"


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    nbytes = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if not 0 < nbytes < 2**62:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 4096, 64K or 1GiB")
    return nbytes


def seconds(text: str) -> float:
    if not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def counts(what: str, limit: int) -> Callable[[str], list[int]]:
    def numbers(text: str) -> list[int]:
        found = [int(part) for part in text.split(",")]
        if not all(1 <= count <= limit for count in found):
            raise argparse.ArgumentTypeError(f"{what} must be from 1 to {limit}")
        return found

    return numbers


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
