"""`accelrt bench io` beside fio, on one file: the two must report the same figures."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import fio
import pytest
from buffers import write_counting

from accelrt import cufile

KIB, MIB = 1 << 10, 1 << 20
FILE_BYTES = 1024 * MIB


class Case(NamedTuple):
    block: int
    depth: int
    pattern: str = "random"
    cache: str = "direct"

    def __str__(self) -> str:
        return f"{self.pattern} {self.cache} reads of {self.block // KIB} KiB at depth {self.depth}"


CASES = [
    *(Case(4 * KIB, depth) for depth in (1, 2, 4, 8, 32, 64, 256)),
    *(Case(64 * KIB, depth) for depth in (1, 4, 32)),
    *(Case(MIB, depth) for depth in (1, 4, 64)),
    Case(MIB, 8, pattern="sequential"),
    Case(64 * KIB, 1, cache="uncached"),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    yield (path := write_counting(tmp_path_factory.mktemp("command") / "data.bin", FILE_BYTES))
    path.unlink()


def fio_options(case: Case) -> list[str]:
    """fio is to time a request from its submission, as the command does."""
    engine = "io_uring" if cufile.default_queue().engine == "io_uring" else "libaio"
    options = fio.JOBS["fio, one at a time"] if case.depth == 1 else [f"--ioengine={engine}", f"--iodepth={case.depth}"]
    return [*options, "--lat_percentiles=1", "--rw=read" if case.pattern == "sequential" else "--rw=randread"]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_command_agrees_with_fio(compare: Any, path: Path, monkeypatch: pytest.MonkeyPatch, case: Case) -> None:
    monkeypatch.setitem(fio.JOBS, str(case), fio_options(case))
    command = [sys.executable, "-m", "accelrt", "bench", "io", path, "--json", "--routes=host", "--threads=1"]
    command += [f"--{case.cache}", f"--pattern={case.pattern}", f"--blocks={case.block}", f"--depth={case.depth}"]
    command += [f"--seconds={fio.MILLISECONDS / 1000}"]
    ours: dict[str, Any] = {}
    theirs: dict[str, Any] = {}

    def run_command() -> float:
        report = json.loads(subprocess.check_output(command))
        assert report["warnings"] == []
        ours.update(report["results"][0])
        return case.block / float(ours["bytes_per_second"])

    def run_fio() -> float:
        theirs.update(fio.run(str(case), path, "read", case.block, direct=case.cache == "direct"))
        return case.block / float(theirs["bw_bytes"])

    # The percentiles are those of the same round's runs.
    contenders = {
        "the command": run_command,
        "fio": run_fio,
        "the command's p50": lambda: ours["latency_us"]["p50"] / 1e6,
        "fio's p50": lambda: theirs["lat_ns"]["percentile"]["50.000000"] / 1e9,
        "the command's p99": lambda: ours["latency_us"]["p99"] / 1e6,
        "fio's p99": lambda: theirs["lat_ns"]["percentile"]["99.000000"] / 1e9,
    }
    result = compare(f"`accelrt bench io`: {case}", contenders, "us", 3)
    result.agrees("the command", "fio", 1.2)
    result.agrees("the command's p50", "fio's p50", 1.3)
