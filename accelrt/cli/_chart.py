"""The chart of a benchmark: throughput by size."""

import argparse
import os
from collections.abc import Iterable
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from accelrt.cli._text import printable, size_text

_COLOURS = 10  # that matplotlib goes through
_MARKERS = "os^Dv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the throughput in a new PNG or SVG file; needs matplotlib"
    )


def check(path: Path) -> None:
    """Fail before the measurements, and not after them."""
    if os.path.lexists(path):
        raise FileExistsError(f"--chart never overwrites a file, and {path} exists")
    if path.suffix.lower() not in (".png", ".svg"):
        raise ValueError(f"--chart must end in .png or .svg, not {path.name!r}")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"--chart names the folder {path.parent}, which does not exist")
    if find_spec("matplotlib") is None:
        raise ImportError("--chart needs matplotlib: install it, or accelrt's plot extra")


def draw(path: Path, title: Iterable[str], size_label: str, points: Iterable[tuple[str, int, float]]) -> None:
    """Each point has the label of its line, a size, and bytes per second."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    lines: dict[str, dict[int, float]] = {}
    for label, size, bytes_per_second in points:
        lines.setdefault(label, {})[size] = bytes_per_second / 2**20
    figure = Figure((11, max(5, 1 + len(lines) / 5)), layout="constrained")
    axes = figure.subplots()
    for index, (label, line) in enumerate(lines.items()):
        marker = _MARKERS[index // _COLOURS % len(_MARKERS)]
        axes.loglog(*zip(*sorted(line.items()), strict=True), marker=marker, label=label)
    sizes = sorted({size for line in lines.values() for size in line})
    sizes = [
        size for size, following in pairwise([*sizes, 2 * sizes[-1]]) if following >= 1.5 * size
    ]  # room for labels
    axes.set_xticks(sizes, [size_text(size) for size in sizes])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_formatter("")
    axes.grid(axis="y", alpha=0.3)
    axes.set(xlabel=size_label, ylabel="MiB/s")
    axes.set_title("\n".join(map(printable, title)), parse_math=False, size="medium")
    figure.legend(loc="outside right center", fontsize="small")
    with path.open("xb") as file:
        figure.savefig(file, format=path.suffix[1:].lower())
