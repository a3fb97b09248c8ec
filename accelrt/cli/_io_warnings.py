"""Reasons why the figures of `accelrt bench io` may not be a disk's."""

import os
from collections.abc import Iterator
from typing import Any

from accelrt import cufile

_IN_MEMORY = ("tmpfs", "ramfs")
_LEAST_FROM_STORAGE = 0.9
_DIRECT_BLOCK = 4096


def _has_holes(file: cufile.File) -> bool:
    """File systems count space that was allocated and never written as a hole too."""
    try:
        return os.lseek(file.fileno(), 0, os.SEEK_HOLE) < file.size
    except OSError:
        return False  # it is empty, or a device


def _file_system(file: cufile.File) -> str | None:
    device = os.fstat(file.fileno()).st_dev
    try:
        with open("/proc/self/mountinfo", encoding="utf-8", errors="replace") as mounts:
            for fields in map(str.split, mounts):
                if fields[2] == f"{os.major(device)}:{os.minor(device)}":
                    return fields[fields.index("-") + 1]
    except OSError:
        pass  # /proc is not mounted
    return None


def about_file(file: cufile.File) -> Iterator[str]:
    if _has_holes(file):
        yield "the file is sparse, or has space that was never written: reads of those parts never meet the disk"
    if (kind := _file_system(file)) in _IN_MEMORY:
        yield f"the file is on {kind}, so these are the speeds of memory and not of a disk"


def about_results(results: list[dict[str, Any]]) -> Iterator[str]:
    lowest: dict[str, float] = {}
    for row in results:
        if row["cache"] != "cached" and row["storage_ratio"] < _LEAST_FROM_STORAGE:
            requests = {"read": "reads", "write": "writes", "mixed": "requests"}[row["operation"]]
            run = f"{row['cache']} {requests} by the {row['route']} route"
            lowest[run] = min(row["storage_ratio"], lowest.get(run, 1))
    direct_blocks = {row["block"] for row in results if row["cache"] == "direct"}
    for block in sorted(block for block in direct_blocks if block % _DIRECT_BLOCK):
        yield f"{block} bytes is no multiple of 4 KiB, so parts of such direct requests go through the page cache"
    for run, ratio in lowest.items():
        yield f"{run} may not have met the disk: the kernel counted as little as {ratio:.0%} of them as storage I/O"
