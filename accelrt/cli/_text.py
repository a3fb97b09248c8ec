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


def sizes(text: str) -> list[int]:
    return list(dict.fromkeys(map(size, text.split(","))))


def share(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)(%?)", text.strip())
    if not match or float(match[1]) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share, such as 0.7 or 70%")
    return float(match[1]) / (100 if match[2] or float(match[1]) > 1 else 1)


def seconds(text: str) -> float:
    if not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def count(what: str, limit: int, least: int = 1) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= int(text) <= limit:
            raise argparse.ArgumentTypeError(f"{what} must be from {least} to {limit}")
        return int(text)

    return number


def counts(what: str, limit: int, least: int = 1) -> Callable[[str], list[int]]:
    def numbers(text: str) -> list[int]:
        return list(dict.fromkeys(map(count(what, limit, least), text.split(","))))

    return numbers


def among(what: str, known: Sequence[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if text == "all":
            return list(known)
        if not set(text.split(",")) <= set(known):
            raise argparse.ArgumentTypeError(f"{what} must be among {', '.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return names


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
