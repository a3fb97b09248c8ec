"""The chart of `accelrt bench io`."""

import errno
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from accelrt.cli._text import printable, size_text


def check(path: Path) -> None:
    """Fail before the measurements, and not after them."""
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, "--chart never overwrites a file", str(path))
    if path.suffix.lower() not in (".png", ".svg"):
        raise ValueError(f"--chart must end in .png or .svg, not {path.name!r}")
    path.parent.stat()
    if find_spec("matplotlib") is None:
        raise ImportError("--chart needs matplotlib: install it, or accelrt's plot extra")


def draw(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    lines: dict[str, dict[int, float]] = {}
    for row in report["results"]:
        label = f"{row['route']} {row['operation']}, {row['cache']}, threads: {row['threads']}, depth: {row['depth']}"
        lines.setdefault(label, {})[row["block"]] = row["bytes_per_second"] / 2**20
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    for label, points in lines.items():
        axes.loglog(*zip(*sorted(points.items()), strict=True), marker="o", label=label)
    blocks = sorted({row["block"] for row in report["results"]})
    axes.set_xticks(blocks, [size_text(block) for block in blocks])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="block size", ylabel="MiB/s")
    axes.set_title(f"{printable(report['path'])}\n{report['device'] or 'host only'}", parse_math=False, size="medium")
    figure.legend(loc="outside right center", fontsize="small")
    with path.open("xb") as file:
        figure.savefig(file, format=path.suffix[1:].lower())
