"""fio, as a contender."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

MILLISECONDS = 400
JOBS = {
    "fio, io_uring": ["--ioengine=io_uring", "--iodepth=64"],
    "fio, libaio": ["--ioengine=libaio", "--iodepth=64"],
    "fio, 32 threads": ["--ioengine=psync", "--thread", "--numjobs=32"],
    "fio, one at a time": ["--ioengine=psync"],
}


def _figures(command: list[str], path: Path, operation: str) -> dict[str, Any]:
    if not shutil.which("fio"):
        pytest.skip("needs fio")
    command = [*command, "--group_reporting", "--output-format=json"]
    output = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=True).stdout
    figures: dict[str, Any] = json.loads(output[output.index("{") :])["jobs"][0][operation]
    return figures


def run(job: str, path: Path, operation: str, block: int, *, direct: bool = True) -> dict[str, Any]:
    """fio's own figures for random blocks, which leave out its start. A buffered run starts with nothing cached."""
    command = ["fio", "--name=peer", f"--filename={path.name}", f"--rw=rand{operation}", f"--bs={block}", *JOBS[job]]
    command += [f"--direct={direct:d}", f"--invalidate={not direct:d}", "--randrepeat=0"]
    command += ["--time_based", f"--runtime={MILLISECONDS}ms"]
    command += ["--ramp_time=100ms"]  # in which it first touches its buffers, as the other contenders have already
    return _figures(command, path, operation)


def contender(job: str, path: Path, operation: str, block: int) -> Callable[[], float]:
    return lambda: block / float(run(job, path, operation, block)["bw_bytes"])


def synced_file(path: Path, nbytes: int, *, direct: bool) -> Callable[[], float]:
    """fio's own time to write a new file from start to end, and to sync it."""
    job = [*JOBS["fio, io_uring"], "--direct=1"] if direct else JOBS["fio, one at a time"]
    command = ["fio", "--name=peer", f"--filename={path.name}", "--rw=write", "--bs=1M", f"--size={nbytes}", *job]

    def measure() -> float:
        path.unlink(missing_ok=True)
        os.sync()
        return float(_figures([*command, "--end_fsync=1"], path, "write")["runtime"]) / 1e3

    return measure
