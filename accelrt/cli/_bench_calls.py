"""measure what one call costs on this machine"""

import argparse
import os
from collections.abc import Iterator
from tempfile import NamedTemporaryFile
from timeit import Timer
from typing import Any

import accelrt
from accelrt.cli import _device
from accelrt.cli._text import table

add_arguments = _device.add_arguments

_CALLS = 2000


def _nanoseconds(statement: str, names: dict[str, Any], calls: int = _CALLS) -> float:
    return min(Timer(statement, globals=names).repeat(7, calls)) / _CALLS * 1e9


def _host_calls() -> dict[str, float]:
    import numpy

    from accelrt import cufile

    with NamedTemporaryFile(prefix="accelrt-bench-") as scratch, cufile.File(scratch.name, "r+") as file:
        block = numpy.zeros(64, "uint8")
        file.write(block, 0)
        plan = accelrt.Plan()
        plan.read(file, block)
        names = {"file": file, "block": block, "plan": plan, "preadv": os.preadv, "fd": file.fileno()}
        return {
            "os.preadv, 64 cached bytes": _nanoseconds("preadv(fd, [block], 0)", names),
            "File.read, 64 cached bytes": _nanoseconds("file.read(block, 0)", names),
            "the same as a plan's step": _nanoseconds(f"plan.run({_CALLS})", names, 1),
        }


def _device_calls(device: int) -> dict[str, float]:
    from accelrt import cublas, cuda

    stream = cuda.Stream(device)
    names: dict[str, Any] = {"stream": stream, "event": cuda.Event(device)}
    statements = {"Stream.synchronize, idle": "stream.synchronize()", "Event.record": "event.record(stream)"}
    if accelrt.is_available("cublas"):
        names |= {"blas": cublas.Blas(stream), "a": cuda.empty((2, 2), device=device)}
        names["out"] = cuda.empty((2, 2), device=device)
        statements["Blas.gemm, 2 x 2, enqueued"] = "blas.gemm(a, a, out)"
    with stream:
        return {label: _nanoseconds(statement, names) for label, statement in statements.items()}


def run(options: argparse.Namespace) -> dict[str, Any]:
    device = _device.choose(options)
    costs = _host_calls() | (_device_calls(options.device) if device else {})
    return {"device": device, "nanoseconds": {label: round(cost, 1) for label, cost in costs.items()}}


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield _device.describe(report["device"])
    yield from table(("call", "ns"), [(label, f"{cost:.0f}") for label, cost in report["nanoseconds"].items()])
