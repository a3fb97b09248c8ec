"""Build accelrt in a copy of the tree, and run all that needs a GPU. It uses no network, and leaves one report."""

import argparse
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.hardware import parts, tree
from tools.hardware.report import Outcome, Report
from tools.hardware.workspace import Workspace

Part = Callable[[Workspace, argparse.Namespace, float], Outcome]

# Each part, with its share of the whole time limit. The shares overlap, since few parts use theirs up.
PARTS: dict[str, tuple[Part, float]] = {
    "machine": (parts.machine, 0.1),
    "build": (parts.build, 0.6),
    "doctor": (parts.doctor, 0.1),
    "check": (parts.check, 0.15),
    "examples": (parts.examples, 0.15),
    "tests": (parts.tests, 1),
    "benchmarks": (parts.benchmarks, 1),
}
NEEDED_BY_ALL = ("machine", "build")
_MOST_JOBS = 12  # each has a context on the GPU, and starts processes that have more


def _some_of(names: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not set(text.split(",")) <= set(names):
            raise argparse.ArgumentTypeError(f"choose among {', '.join(names)}")
        return text.split(",")

    return parse


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="make hardware", description=__doc__)
    add, optional = parser.add_argument, [name for name in PARTS if name not in NEEDED_BY_ALL]
    examples, jobs = parts.example_names(), min(len(os.sched_getaffinity(0)), _MOST_JOBS)
    add("--report", type=Path, default=tree.ROOT / "build/hardware-report.txt", help="the file to write")
    usual = [name for name in optional if name != "benchmarks"]  # which have a run of their own
    add("--parts", type=_some_of(optional), default=usual, help=f"some of {','.join(optional)}")
    add(
        "--tests",
        default="",
        metavar="ARGUMENTS",
        help="for pytest, such as --tests='tests/file_io -k direct'",
    )
    add("--benchmarks", default="", metavar="ARGUMENTS", help="for pytest, such as --benchmarks='-k gemm'")
    add("--examples", type=_some_of(examples), default=examples, help=f"some of {','.join(examples)}")
    add("--simulator", action="store_true", help="rehearse on the simulator")
    add("--jobs", type=_positive, default=jobs, help="how many tests run at once (default %(default)s)")
    add("--seconds", type=_positive, default=570, help="the limit for the whole run (default %(default)s)")
    add("--test-seconds", type=_positive, default=75, help="the limit for one test (default %(default)s)")
    add("--pack", type=Path, help="what `make hardware-pack` made (default .hardware, or .hardware-bench)")
    add("--keep", type=Path, metavar="FOLDER", help="build there and keep it, so that the next run starts sooner")
    return parser


def run_parts(workspace: Workspace, options: argparse.Namespace, report: Report) -> None:
    end = time.monotonic() + options.seconds
    for name in report.parts:
        if not workspace.has_time(end):
            return
        (part, share), began = PARTS[name], time.monotonic()
        try:
            outcome = part(workspace, options, min(began + share * options.seconds, end))
        except Exception:
            outcome = Outcome(failures={f"the runner's part for {name}": traceback.format_exc()})
        outcome.seconds = time.monotonic() - began
        report.add(name, outcome)
        print(report.row(name), flush=True)
        if outcome.failures and name in NEEDED_BY_ALL:
            return


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    options.pack = options.pack or (tree.bench_pack(tree.PACK) if options.parts == ["benchmarks"] else tree.PACK)
    if not (options.pack / "manifest.json").exists():
        sys.exit(f"There is no pack in {options.pack}. Run `make hardware-pack` on a connected machine first.")
    title = "A rehearsal on the SIMULATOR: no figure is a device's." if options.simulator else "accelrt on hardware"
    report = Report(options.report, title, [name for name in PARTS if name in (*NEEDED_BY_ALL, *options.parts)])
    with TemporaryDirectory(prefix="accelrt-hardware-", ignore_cleanup_errors=True) as scratch:
        workspace = Workspace((options.keep or Path(scratch)).resolve())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: workspace.interrupted.set())
        run_parts(workspace, options, report)
    print(f"\n{report.summary()}\nThe report is {options.report}")
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
