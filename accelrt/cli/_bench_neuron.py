"""measure a Neuron model's throughput and latency, by threads and cores"""

import argparse
import time
from array import array
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import accelrt
from accelrt._core.progress import show_bar
from accelrt.cli._text import counts, seconds, table
from accelrt.cli._threads import on_each

if TYPE_CHECKING:
    from accelrt.neuron import Call, Model

_THREAD_LIMIT = 64
_CORE_LIMIT = 128
_WARM_UPS = 3
_SAMPLE_LIMIT = 4_000_000  # of one case, which then ends early
_BINDING_ALONE = "This is the SIMULATOR, and the model is not run: it measures the binding alone, never a device."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.neff", help="a NEFF that you trust, since it can hold native code")
    add(
        "--threads",
        type=counts("thread counts", _THREAD_LIMIT),
        default="1,2",
        help="how many execute at once on each core (default %(default)s)",
    )
    add(
        "--cores",
        type=counts("core counts", _CORE_LIMIT),
        default="1",
        help="how many have a copy of the model (default %(default)s)",
    )
    add("--seconds", type=seconds, default=1, help="for each case (default %(default)s)")
    add("--simulator", action="store_true", help="measure the binding alone, with no device")


def _calls_on(model: "Model", count: int, simulated: bool) -> list["Call"]:
    """They share the inputs that the model only reads. All inputs are zeros."""
    first = model.bind()
    shared = {name: tensor for name, tensor in first.inputs.items() if name not in model.aliases}
    calls = [first, *(model.bind(shared) for _ in range(count - 1))]
    if not simulated:  # where nothing reads them, and gigabytes of zeros would be the host's
        for tensor in (*shared.values(), *(call.inputs[name] for call in calls for name in model.aliases)):
            tensor.slice(0, tensor.nbytes).fill(0)
    return calls


def _latencies(call: "Call", end: int, most: int, stop: Event) -> "array[int]":
    samples, clock, now = array("q"), time.perf_counter_ns, 0
    while now < end and len(samples) < most and not stop.is_set():
        began = clock()
        call.execute()
        now = clock()
        samples.append(now - began)
    return samples


def _measure(calls: list["Call"], duration: float) -> dict[str, Any]:
    import numpy

    for call in calls * _WARM_UPS:
        call.execute()
    stop, began = Event(), time.perf_counter_ns()
    end, most = began + int(duration * 1e9), _SAMPLE_LIMIT // len(calls)
    with ThreadPoolExecutor(len(calls)) as threads:
        by_thread = on_each(threads, lambda call: _latencies(call, end, most, stop), calls, stop.set)
    elapsed, latencies = (time.perf_counter_ns() - began) / 1e9, numpy.concatenate(by_thread)
    return {
        "executions": len(latencies),
        "per_second": round(len(latencies) / elapsed, 2),
        "latency_us": {f"p{rank}": round(float(numpy.percentile(latencies, rank)) / 1000, 2) for rank in (50, 90, 99)},
    }


def run(options: argparse.Namespace) -> dict[str, Any]:
    from accelrt import neuron
    from accelrt.cli import _neuron_device

    most_cores = max(options.cores)
    if options.simulator:
        _neuron_device.simulate(options.model, most_cores)
    try:
        device = _neuron_device.facts()
    except accelrt.Unsupported as error:
        raise accelrt.Unsupported(f"{error}. --simulator measures the binding without one") from None
    if most_cores > device["cores"]:
        raise ValueError(f"--cores asks for {most_cores}, but this process has {device['cores']}")
    simulated, results = device.pop("simulated"), []
    cases = [(cores, threads) for cores in options.cores for threads in options.threads]
    with ExitStack() as stack:
        models = [stack.enter_context(neuron.Model(options.model, core)) for core in range(most_cores)]
        by_core = [_calls_on(model, max(options.threads), simulated) for model in models]
        for done, (cores, threads) in enumerate(cases):
            show_bar(done, len(cases), f"{done}/{len(cases)}")
            calls = [call for on_core in by_core[:cores] for call in on_core[:threads]]
            results.append({"cores": cores, "threads": threads} | _measure(calls, options.seconds))
        show_bar(len(cases), len(cases), f"{len(cases)}/{len(cases)}")
    note = _BINDING_ALONE if simulated else None
    return {"model": str(options.model), "device": device, "simulated": simulated, "note": note, "results": results}


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['model']} on {report['device']['generation']}"
    if report["note"]:
        yield report["note"]
    yield from table(
        ("cores", "threads each", "executions/s", "p50 us", "p90 us", "p99 us"),
        [(r["cores"], r["threads"], f"{r['per_second']:,.1f}", *r["latency_us"].values()) for r in report["results"]],
    )
