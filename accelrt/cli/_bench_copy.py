"""measure the bandwidth of copies to, from and between GPUs"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import accelrt
from accelrt._core.progress import show_bar
from accelrt.cli import _chart, _device
from accelrt.cli._text import among, counts, seconds, size_text, sizes, table

# The target, the source and the owner of the stream, for each way that runs at once.
_DIRECTIONS = {
    "to-device": [("device", "host", "device")],
    "from-device": [("host", "device", "device")],
    "both-ways": [("device", "host", "device"), ("host", "device", "device")],
    "within-device": [("device", "device", "device")],
    "to-peer": [("peer", "device", "device")],
    "from-peer": [("device", "peer", "device")],
    "peer-both-ways": [("peer", "device", "device"), ("device", "peer", "peer")],
}
_MEMORIES = ("pinned", "pageable")
_ORDINAL_LIMIT = 1023
_PAGE_LIMIT = 1 << 20  # in one batch
_NO_PEER_ACCESS = "accelrt does not enable peer access, so the driver may copy between GPUs through host memory"


class _Case(NamedTuple):
    direction: str
    memory: str | None
    peer: int | None
    page: int | None
    size: int


def _pages(text: str) -> list[int]:
    return [] if text == "none" else sizes(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--sizes", type=sizes, default="4K,64K,1M,16M,256M", help="of one copy or batch (default %(default)s)")
    add(
        "--directions",
        type=among("directions", list(_DIRECTIONS)),
        default=",".join(_DIRECTIONS),
        help="(default %(default)s)",
    )
    add(
        "--memory",
        type=among("kinds of memory", _MEMORIES),
        default=",".join(_MEMORIES),
        help="on the host (default %(default)s)",
    )
    add("--pages", type=_pages, default="32K", help="also copy batches of such pages; or none (default %(default)s)")
    add("--peers", type=counts("ordinals", _ORDINAL_LIMIT, least=0), help="the other GPUs (default: the next one)")
    add("--seconds", type=seconds, default=0.1, help="for each measurement (default %(default)s)")
    _chart.add_arguments(parser)
    _device.add_arguments(parser)


def _reaches(direction: str, end: str) -> bool:
    return end in _DIRECTIONS[direction][0]


def _peers(options: argparse.Namespace, device_count: int) -> list[int]:
    if options.peers is None:
        return [(options.device + 1) % device_count] if device_count > 1 else []
    if not any(_reaches(direction, "peer") for direction in options.directions):
        raise ValueError("--peers needs a direction to or from a peer")
    for peer in options.peers:
        if peer == options.device:
            raise ValueError(f"--peers names GPU {peer}, which is --device itself")
        if peer >= device_count:
            raise ValueError(f"--peers names GPU {peer}, but the last GPU is {device_count - 1}")
    return list(options.peers)


def _shapes(options: argparse.Namespace) -> list[tuple[int | None, int]]:
    """Each page size, or None, with a size. A batch has as many whole pages as fit, and at least two."""
    shapes: list[tuple[int | None, int]] = [(None, size) for size in options.sizes]
    for page, size in product(options.pages, options.sizes):
        if size // page > _PAGE_LIMIT:
            raise ValueError(f"{size_text(size)} is more than {_PAGE_LIMIT} pages of {size_text(page)}: raise --pages")
        if size >= 2 * page:
            shapes.append((page, size - size % page))
    return list(dict.fromkeys(shapes))


def _measure(case: _Case, options: argparse.Namespace) -> dict[str, Any]:
    from accelrt.cli import _copy_load

    places = {"device": options.device, "host": case.memory, "peer": case.peer}
    ways = [_copy_load.Way(*(places[end] for end in way)) for way in _DIRECTIONS[case.direction]]
    return case._asdict() | _copy_load.measure(ways, case.size, case.page, options.seconds)


def _other_end(row: dict[str, Any]) -> str:
    return row["memory"] or ("" if row["peer"] is None else f"GPU {row['peer']}")


def _draw(report: dict[str, Any], path: Path) -> None:
    def label(row: dict[str, Any]) -> str:
        parts = row["direction"], _other_end(row), row["page"] and f"pages of {size_text(row['page'])}"
        return ", ".join(filter(None, parts))

    points = [(label(row), row["size"], row["bytes_per_second"]) for row in report["results"]]
    _chart.draw(path, [f"Copies of GPU {report['ordinal']}", report["device"]], "size of a copy or a batch", points)


def run(options: argparse.Namespace) -> dict[str, Any]:
    from accelrt import cuda

    if options.chart:
        _chart.check(options.chart)
    shapes, device = _shapes(options), _device.choose(options)
    if device is None:
        raise accelrt.Unsupported("there is no GPU: `accelrt doctor` says why, and --simulator runs without one")
    peers = _peers(options, cuda.device_count())
    skipped = {each: "there is no second GPU" for each in options.directions if _reaches(each, "peer") and not peers}
    cases = [
        _Case(direction, memory, peer, *shape)
        for direction in options.directions
        for memory in (options.memory if _reaches(direction, "host") else [None])
        for peer in (peers if _reaches(direction, "peer") else [None])
        for shape in shapes
    ]
    if not cases:
        raise accelrt.Unsupported("no direction can be measured: there is no second GPU")
    results = []
    for done, case in enumerate(cases):
        show_bar(done, len(cases), f"{done}/{len(cases)}")
        results.append(_measure(case, options))
    show_bar(len(cases), len(cases), f"{len(cases)}/{len(cases)}")
    report = {
        "device": device,
        "ordinal": options.device,
        "simulated": device == _device.SIMULATOR,
        "results": results,
        "skipped": skipped,
        "warnings": [_NO_PEER_ACCESS] if any(case.peer is not None for case in cases) else [],
    }
    if options.chart:
        _draw(report, options.chart)
    return report


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield _device.describe(report["device"])
    rows = [
        (
            *(row["direction"], _other_end(row) or "-", size_text(row["size"])),
            f"{row['size'] // row['page']} x {size_text(row['page'])}" if row["page"] else "-",
            f"{row['bytes_per_second'] / 2**20:.0f}",
            f"{row['bytes_per_second'] / 1e9:.2f}",
        )
        for row in report["results"]
    ]
    yield from table(("direction", "other end", "size", "pages", "MiB/s", "GB/s"), rows)
    yield from (f"skipped {direction}: {reason}" for direction, reason in report["skipped"].items())
    yield from (f"warning: {warning}" for warning in report["warnings"])
