"""measure throughput and latency by block size, depth, thread count and route"""

import argparse
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from accelrt._core.progress import show_bar
from accelrt.cli import _device
from accelrt.cli._text import counts, seconds, size, size_text, table

_THREAD_LIMIT = 256
_DEPTH_LIMIT = 1024
_ROUTES = ("host", "host-direct", "device-posix", "device-cufile")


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
    add(
        "--threads",
        type=counts("thread counts", _THREAD_LIMIT),
        default="1,4",
        help="how many call at once (default %(default)s)",
    )
    add(
        "--depth",
        type=counts("depths", _DEPTH_LIMIT),
        default="1",
        help="how many requests each thread keeps in flight; 1 makes blocking calls (default %(default)s)",
    )
    add("--engine", choices=("auto", "io_uring", "threads"), default="auto", help="for a depth above 1")
    cache = parser.add_mutually_exclusive_group()
    cache.add_argument("--direct", action="store_true", help="bypass the page cache on every route")
    cache.add_argument("--uncached", action="store_true", help="drop the file from the page cache before each pass")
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
    show_bar(done, total, f"{done}/{total}")


def _cache_of(route: str, options: argparse.Namespace) -> str:
    if options.direct or route == "host-direct":
        return "direct"
    return "uncached" if options.uncached else "cached"


def run(options: argparse.Namespace) -> dict[str, Any]:
    import accelrt
    from accelrt import cufile
    from accelrt.cli import _io_chart, _io_load, _io_warnings

    if options.chart:
        _io_chart.check(options.chart)
    if options.engine != "auto" and max(options.depth) == 1:
        raise ValueError("--engine needs a --depth above 1: at depth 1 the calls block")
    with cufile.Queue(engine=options.engine) as queue:
        engine = {"name": queue.engine, "reason": queue.engine_reason}
    device = _device.choose(options) if any(route.startswith("device") for route in options.routes) else None
    results, skipped = [], {}
    with _target(options) as path:
        with cufile.File(path) as file:
            length, warnings = file.size, list(_io_warnings.about_file(file))
        blocks = [block for block in options.blocks if block <= length]
        if not blocks:
            raise ValueError(f"{options.path} has {length} bytes, fewer than the smallest block")
        operations = ("read", "write")[: 1 + options.write]
        cases = [
            _io_load.Case(route, _cache_of(route, options), *rest)
            for route in options.routes
            for rest in product(operations, blocks, options.threads, options.depth)
        ]
        for done, case in enumerate(cases):
            _show_progress(done, len(cases))
            try:
                if case.on_device and not device:
                    raise accelrt.Unsupported("there is no GPU")
                file = _io_load.open_route(path, case, options.device)
            except (accelrt.Error, OSError) as error:
                skipped[case.route] = " ".join(str(error).split())
                continue
            with file:
                figures = _io_load.measure(file, case, options.engine, options.seconds, options.device)
            results.append(case._asdict() | figures)
        _show_progress(len(cases), len(cases))
    if not results:
        raise accelrt.Unsupported(f"no route can be measured: {skipped}")
    report = {
        "path": str(options.path),
        "size": length,
        "device": device,
        "engine": engine,
        "results": results,
        "skipped": skipped,
        "warnings": [*warnings, *_io_warnings.about_results(results)],
    }
    if options.chart:
        _io_chart.draw(report, options.chart)
    return report


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['path']}: random blocks of {size_text(report['size'])}"
    yield _device.describe(report["device"])
    yield f"Engine: {report['engine']['name']} ({report['engine']['reason']})"
    header = ["route", "cache", "operation", "block", "threads", "depth", "MiB/s", "IOPS"]
    header += [f"{rank} us" for rank in report["results"][0]["latency_us"]]
    rows = [
        (
            *(row["route"], row["cache"], row["operation"], size_text(row["block"]), row["threads"], row["depth"]),
            f"{row['bytes_per_second'] / 2**20:.0f}",
            row["requests_per_second"],
            *(f"{value:.1f}" for value in row["latency_us"].values()),
        )
        for row in report["results"]
    ]
    yield from table(header, rows)
    yield from (f"skipped {route}: {reason}" for route, reason in report["skipped"].items())
    yield from (f"warning: {warning}" for warning in report["warnings"])
