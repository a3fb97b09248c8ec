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
_LAUNCHES = 200  # so few that the driver's queue never fills, which would time the device


def _nanoseconds(statement: str, names: dict[str, Any], calls: int = _CALLS, before: str = "pass") -> float:
    return min(Timer(statement, before, globals=names).repeat(7, calls)) / calls * 1e9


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
            "the same as a plan's step": _nanoseconds(f"plan.run({_CALLS})", names, 1) / _CALLS,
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


def _launches(device: int) -> dict[str, float]:
    from accelrt import cuda
    from accelrt.cli import _check_kernel

    if accelrt.load("cuda").simulated:
        from accelrt import testing

        testing.start().register_kernel(_check_kernel.NAME, _check_kernel.SIGNATURE, _check_kernel.on_the_host)
    kernel = cuda.Kernel(_check_kernel.PTX, _check_kernel.NAME, _check_kernel.SIGNATURE, device)
    x, y = cuda.empty(1, device=device), cuda.empty(1, device=device)
    statements = {
        "Kernel.launch, 4 arguments, enqueued": "kernel.launch(stream, 1, 1, 1.0, x, y, 0)",
        "the same as a bound call": "call.execute()",
        "the same as a graph": "graph.launch(stream)",
    }
    with cuda.Stream(device) as stream:
        call = kernel.bind(stream, 1, 1, 1.0, x, y, 0)
        with stream.capture() as graph:
            call.execute()
        names = {"stream": stream, "kernel": kernel, "x": x, "y": y, "call": call, "graph": graph}
        costs = {
            label: _nanoseconds(each, names, _LAUNCHES, "stream.synchronize()") for label, each in statements.items()
        }
        stream.synchronize()
    return costs


def run(options: argparse.Namespace) -> dict[str, Any]:
    device = _device.choose(options)
    costs = _host_calls() | (_device_calls(options.device) | _launches(options.device) if device else {})
    return {"device": device, "nanoseconds": {label: round(cost, 1) for label, cost in costs.items()}}


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield _device.describe(report["device"])
    yield from table(("call", "ns"), [(label, f"{cost:.0f}") for label, cost in report["nanoseconds"].items()])
