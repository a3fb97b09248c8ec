"""fio, as a contender."""

import json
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


def run(job: str, path: Path, operation: str, block: int, *, direct: bool = True) -> dict[str, Any]:
    """fio's own figures for random blocks, which leave out its start. A buffered run starts with nothing cached."""
    if not shutil.which("fio"):
        pytest.skip("needs fio")
    command = ["fio", "--name=peer", f"--filename={path.name}", f"--rw=rand{operation}", f"--bs={block}", *JOBS[job]]
    command += [f"--direct={direct:d}", f"--invalidate={not direct:d}", "--randrepeat=0"]
    command += ["--time_based", f"--runtime={MILLISECONDS}ms", "--group_reporting", "--output-format=json"]
    command += ["--ramp_time=100ms"]  # in which it first touches its buffers, as the other contenders have already
    output = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, check=True).stdout
    figures: dict[str, Any] = json.loads(output[output.index("{") :])["jobs"][0][operation]
    return figures


def contender(job: str, path: Path, operation: str, block: int) -> Callable[[], float]:
    return lambda: block / float(run(job, path, operation, block)["bw_bytes"])
