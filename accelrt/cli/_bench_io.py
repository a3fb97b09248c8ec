"""measure throughput and latency by block size, thread count and route"""

import argparse
import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from accelrt.cli import _device
from accelrt.cli._text import seconds, size, size_text, table

_THREAD_LIMIT = 256
_ROUTES = ("host", "host-direct", "device-posix", "device-cufile")


def _thread_counts(text: str) -> list[int]:
    counts = [int(part) for part in text.split(",")]
    if not all(1 <= count <= _THREAD_LIMIT for count in counts):
        raise argparse.ArgumentTypeError(f"thread counts must be from 1 to {_THREAD_LIMIT}")
    return counts


def _routes(text: str) -> list[str]:
    if not set(text.split(",")) <= set(_ROUTES):
        raise argparse.ArgumentTypeError(f"routes must be among {', '.join(_ROUTES)}")
    return text.split(",")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path", type=Path, metavar="PATH", help="a file, which is only read; or a folder or new name for a scratch file"
    )
    add("--size", type=size, default="256M", help="of the scratch file (default 256M)")
    add(
        "--blocks",
        type=lambda text: [*map(size, text.split(","))],
        default="4K,64K,1M,16M",
        help="(default %(default)s)",
    )
    add("--threads", type=_thread_counts, default="1,4", help="how many call at once (default %(default)s)")
    add("--routes", type=_routes, default=",".join(_ROUTES), help="(default %(default)s)")
    add("--seconds", type=seconds, default=0.5, help="for each measurement (default %(default)s)")
    add("--write", action="store_true", help="measure writes too; only to a scratch file")
    add("--chart", type=Path, metavar="FILE", help="draw the throughput in a new PNG or SVG file; needs matplotlib")
    _device.add_arguments(parser)


@contextmanager
def _target(options: argparse.Namespace) -> Iterator[Path]:
    path: Path = options.path
    if os.path.lexists(path) and not path.is_dir():
        if options.write:
            raise FileExistsError(errno.EEXIST, "--write never overwrites a file: pass a folder", str(path))
        yield path
        return
    with NamedTemporaryFile(dir=path if path.is_dir() else path.parent, prefix="accelrt-bench-") as scratch:
        noise = os.urandom(min(options.size, 4 << 20))
        for start in range(0, options.size, len(noise)):
            scratch.write(noise[: options.size - start])
        scratch.flush()
        os.fsync(scratch.fileno())
        yield Path(scratch.name)


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = ("#" * (30 * done // total)).ljust(30)
        print(f"\r[{bar}] {done}/{total}", end="\n" if done == total else "", file=sys.stderr, flush=True)


def run(options: argparse.Namespace) -> dict[str, Any]:
    import accelrt
    from accelrt import cufile
    from accelrt.cli import _io_chart, _io_load

    if options.chart:
        _io_chart.check(options.chart)
    device = _device.choose(options) if any(route.startswith("device") for route in options.routes) else None
    results, skipped = [], {}
    with _target(options) as path:
        with cufile.File(path) as file:
            length = file.size
        blocks = [block for block in options.blocks if block <= length]
        if not blocks:
            raise ValueError(f"{options.path} has {length} bytes, fewer than the smallest block")
        cases = list(product(options.routes, ("read", "write")[: 1 + options.write], blocks, options.threads))
        for done, (route, operation, block, threads) in enumerate(cases):
            _show_progress(done, len(cases))
            try:
                if route.startswith("device") and not device:
                    raise accelrt.Unsupported("there is no GPU")
                file = _io_load.open_route(path, route, operation, options.device)
            except (accelrt.Error, OSError) as error:
                skipped[route] = " ".join(str(error).split())
                continue
            with file:
                figures = _io_load.measure(file, route, operation, block, threads, options.seconds, options.device)
            results.append({"route": route, "operation": operation, "block": block, "threads": threads} | figures)
        _show_progress(len(cases), len(cases))
    if not results:
        raise accelrt.Unsupported(f"no route can be measured: {skipped}")
    report = {"path": str(options.path), "size": length, "device": device, "results": results, "skipped": skipped}
    if options.chart:
        _io_chart.draw(report, options.chart)
    return report


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['path']}: random blocks of {size_text(report['size'])}; only host-direct bypasses the page cache"
    yield _device.describe(report["device"])
    rows = [
        (
            *(row["route"], row["operation"], size_text(row["block"]), row["threads"]),
            f"{row['bytes_per_second'] / 2**20:.0f}",
            *(f"{value:.1f}" for value in row["latency_us"].values()),
        )
        for row in report["results"]
    ]
    yield from table(("route", "operation", "block", "threads", "MiB/s", "p50 us", "p90 us", "p99 us"), rows)
    yield from (f"skipped {route}: {reason}" for route, reason in report["skipped"].items())
