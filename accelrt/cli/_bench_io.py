"""measure throughput and latency by block size, depth, thread count and route"""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import accelrt
from accelrt._core.progress import show_bar
from accelrt.cli import _chart, _device
from accelrt.cli._text import among, count, counts, seconds, share, size, size_text, sizes, table

if TYPE_CHECKING:
    from accelrt.cli._io_load import Case

_THREAD_LIMIT = 256
_DEPTH_LIMIT = 1024
_FILE_LIMIT = 4096
_ROUTES = ("host", "host-direct", "device-posix", "device-cufile")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path", type=Path, metavar="PATH", help="a file, which is only read; or a folder or new name for a scratch file"
    )
    add("--size", type=size, default="256M", help="of each scratch file (default 256M)")
    add("--files", type=count("the count of files", _FILE_LIMIT), default=1, help="how many scratch files (default 1)")
    add("--blocks", type=sizes, default="4K,64K,1M,16M", help="(default %(default)s)")
    add("--pattern", choices=("sequential", "random"), default="random", help="of the offsets (default %(default)s)")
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
    add("--routes", type=among("routes", _ROUTES), default=",".join(_ROUTES), help="(default %(default)s)")
    add("--no-register", action="store_true", help="do not register the buffers of the device-cufile route")
    add("--seconds", type=seconds, default=0.5, help="for each measurement (default %(default)s)")
    writes = parser.add_mutually_exclusive_group()
    writes.add_argument("--write", action="store_true", help="measure writes too; only to a scratch file")
    writes.add_argument(
        "--mix", type=share, metavar="READS", help="mix reads and writes, with this share of reads: 0.7 or 70%%"
    )
    add("--verify", action="store_true", help="after each measurement, repeat its requests and check every byte")
    _chart.add_arguments(parser)
    _device.add_arguments(parser)


def _cache_of(route: str, options: argparse.Namespace) -> str:
    if options.direct or route == "host-direct":
        return "direct"
    return "uncached" if options.uncached else "cached"


def _operations(options: argparse.Namespace) -> list[str]:
    if options.mix is None:
        return ["read", "write"] if options.write else ["read"]
    return [{0: "write", 1: "read"}.get(options.mix, "mixed")]


def _unmeasured_routes(options: argparse.Namespace, device: str | None) -> dict[str, str]:
    reasons = {route: "there is no GPU" for route in options.routes if route.startswith("device") and not device}
    if options.direct and {"host", "host-direct"} <= set(options.routes):
        reasons["host-direct"] = "with --direct it is the same as host"
    return reasons


def _measure_all(
    paths: list[Path], length: int, cases: list["Case"], options: argparse.Namespace, skipped: dict[str, str]
) -> Iterator[dict[str, Any]]:
    from accelrt.cli import _io_load, _io_scratch

    settings = _io_load.Settings(
        *(options.pattern, options.mix, options.engine, options.seconds, options.device),
        register=not options.no_register,
        verify=options.verify,
    )
    for done, case in enumerate(cases):
        show_bar(done, len(cases), f"{done}/{len(cases)}")
        if done and cases[done - 1].cache != case.cache == "cached" and paths != [options.path]:
            _io_scratch.bring_into_cache(paths)  # direct writes have dropped them
        with ExitStack() as stack:
            try:
                load = stack.enter_context(_io_load.prepare(paths, length, case, settings))
            except (accelrt.Error, OSError) as error:
                skipped[case.route] = " ".join(str(error).split())
                continue
            figures = _io_load.measure(load)
        yield case._asdict() | figures
    show_bar(len(cases), len(cases), f"{len(cases)}/{len(cases)}")


def _heading(report: dict[str, Any]) -> str:
    kind = "scratch file" if report["scratch"] else "file"
    files = f"{report['files']} {kind}s" if report["files"] > 1 else f"a {kind}"
    mix = "" if report["mix"] is None else f", {100 * report['mix']:g}% reads"
    return f"{report['path']}: {files} of {size_text(report['size'])}, in {report['pattern']} order{mix}"


def _draw(report: dict[str, Any], path: Path) -> None:
    label = "{route} {operation}, {cache}, threads: {threads}, depth: {depth}"
    points = [(label.format_map(row), row["block"], row["bytes_per_second"]) for row in report["results"]]
    _chart.draw(path, [_heading(report), report["device"] or "host only"], "block size", points)


def run(options: argparse.Namespace) -> dict[str, Any]:
    from accelrt import cufile
    from accelrt.cli import _io_load, _io_scratch, _io_warnings

    if options.chart:
        _chart.check(options.chart)
    if options.engine != "auto" and max(options.depth) == 1:
        raise ValueError("--engine needs a --depth above 1: at depth 1 the calls block")
    if options.no_register and "device-cufile" not in options.routes:
        raise ValueError("--no-register needs the device-cufile route: no other registers its buffers")
    with cufile.Queue(engine=options.engine) as queue:
        engine = {"name": queue.engine, "reason": queue.engine_reason}
    device = _device.choose(options) if any(route.startswith("device") for route in options.routes) else None
    operations, skipped = _operations(options), _unmeasured_routes(options, device)
    writing_flag = None if operations == ["read"] else "--write" if options.write else "--mix"
    with _io_scratch.files_for(options.path, options.files, options.size, writing_flag) as paths:
        with cufile.File(paths[0]) as file:
            length, warnings = file.size, list(_io_warnings.about_file(file))
        blocks = [block for block in options.blocks if block <= length]
        is_scratch, left_out = paths != [options.path], [each for each in options.blocks if each > length]
        if not blocks:
            holder = "--size" if is_scratch else options.path
            raise ValueError(f"{holder} has {length} bytes, fewer than the smallest block")
        warnings += [f"blocks of {size_text(each)} are left out, since the file is smaller" for each in left_out]
        cases = [
            _io_load.Case(route, _cache_of(route, options), *rest)
            for route in options.routes
            if route not in skipped
            for rest in product(operations, blocks, options.threads, options.depth)
        ]
        results = list(_measure_all(paths, length, cases, options, skipped))
    if not results:
        reasons = "; ".join(f"{route}: {reason}" for route, reason in skipped.items())
        raise accelrt.Unsupported(f"no route can be measured ({reasons})")
    report = {
        "path": str(options.path),
        "size": length,
        "files": options.files,
        "scratch": is_scratch,
        "pattern": options.pattern,
        "mix": options.mix,
        "device": device,
        "simulated": device == _device.SIMULATOR,
        "engine": engine,
        "results": results,
        "skipped": skipped,
        "warnings": [*warnings, *_io_warnings.about_results(results)],
    }
    if options.chart:
        _draw(report, options.chart)
    return report


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield _heading(report)
    yield _device.describe(report["device"])
    yield f"Engine: {report['engine']['name']} ({report['engine']['reason']})"
    header = ["route", "cache", "operation", "block", "threads", "depth", "MiB/s", "IOPS"]
    header += [*(f"{rank} us" for rank in report["results"][0]["latency_us"]), "CPU"]
    rows = [
        (
            *(row["route"], row["cache"], row["operation"], size_text(row["block"]), row["threads"], row["depth"]),
            f"{row['bytes_per_second'] / 2**20:.0f}",
            row["requests_per_second"],
            *(f"{value:.1f}" for value in row["latency_us"].values()),
            f"{row['cpu_seconds'] / row['seconds']:.0%}",
        )
        for row in report["results"]
    ]
    yield from table(header, rows)
    if verified := sum(row["verified_bytes"] for row in report["results"]):
        yield f"verified {size_text(verified)}, and every byte was right"
    yield from (f"skipped {route}: {reason}" for route, reason in report["skipped"].items())
    yield from (f"warning: {warning}" for warning in report["warnings"])
