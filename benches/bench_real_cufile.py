"""NVIDIA's cuFile, in compatibility mode on the simulated driver. It needs a process with no null libraries."""

import os
import subprocess
import sys

from support import ROOT, compile_library
from support.wheels import wheel_library

TIMER = """
import sys, time
import numpy as np
from accelrt import cuda, cufile, testing

testing.start(["cuda"])
data = np.random.default_rng(0).integers(256, size=(2048, 32 << 10), dtype="uint8")
data.tofile("data")
pages = cuda.empty(data.shape, "uint8")
requests = [(pages[row], row * data.shape[1]) for row in range(len(data))]
scattered = [requests[row] for row in np.random.default_rng(0).permutation(len(data))]
forced, chosen = cufile.File("data", backend="cufile", device=0), cufile.File("data", device=0)
for statement in sys.stdin:
    pages.fill(0)
    began = time.perf_counter()
    exec(statement)
    seconds = time.perf_counter() - began
    assert (pages.numpy() == data).all()
    print(seconds, flush=True)
"""


def test_many_reads_into_unregistered_memory(compare, tmp_path):
    preload = compile_library(
        (ROOT / "tests/support/usual_machine.c").read_text(), tmp_path / "usual_machine.so", "-ldl"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ACCELRT_LIB_")}
    environment |= {"LD_PRELOAD": preload, "PYTHONPATH": ROOT, "ACCELRT_LIB_CUFILE": wheel_library("cufile")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TIMER], cwd=tmp_path, env=environment, **pipes) as timer:

        def in_timer(statement):
            def measure():
                print(statement, file=timer.stdin, flush=True)
                return float(timer.stdout.readline())

            return measure

        contenders = {
            "read_many": in_timer("forced.read_many(requests)"),
            "read_many, shuffled": in_timer("forced.read_many(scattered)"),
            "a loop of read": in_timer("for request in requests: forced.read(*request)"),
            "read_many by 'auto'": in_timer("chosen.read_many(requests)"),
        }
        result = compare("2,048 x 32 KiB by real cuFile, into simulated device memory", contenders, "ms", 7)
    result.faster("read_many", "a loop of read", 1)
    result.faster("read_many, shuffled", "a loop of read")
    result.faster("read_many by 'auto'", "read_many")
