"""report the libraries and devices that accelrt finds, and how to mend what is wrong"""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from tempfile import NamedTemporaryFile
from typing import Any

import accelrt
from accelrt._core.loader import NAMES
from accelrt.cli._text import seconds, size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", metavar="PATH", help="a file or folder whose route to a device to report")
    parser.add_argument("--timeout", type=seconds, default=30, help="seconds that each library gets (default 30)")


def _ask(timeout: float, *question: str) -> dict[str, Any]:
    with NamedTemporaryFile("r", encoding="utf-8") as answers:
        command = [sys.executable, "-P", "-m", "accelrt.cli._probes", answers.name, *question]
        ending = {}
        try:
            quiet = subprocess.DEVNULL
            code = subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, timeout=timeout).returncode
            if code:
                how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                ending = {"status": "crashed", "error": f"it ended the process that asked: {how}"}
        except subprocess.TimeoutExpired:
            ending = {"status": "hung", "error": f"it did not answer in {timeout:g} seconds"}
        return {key: value for line in answers for key, value in json.loads(line).items()} | ending


def _version_problems(libraries: dict[str, dict[str, Any]]) -> Iterator[str]:
    majors = {name: facts["cuda_major"] for name, facts in libraries.items() if "cuda_major" in facts}
    listed = ", ".join(f"{name} for CUDA {major}" for name, major in majors.items())
    if len(set(majors.values())) > 1:
        yield f"mixed CUDA majors: {listed}. Uninstall one set of wheels, and reinstall the other"
    driver = libraries["cuda"].get("version")
    if driver and driver[0] < max(majors.values(), default=0):
        yield f"mixed CUDA majors: a driver for CUDA {driver[0]}, but {listed}. Upgrade the driver, or use older wheels"


def run(options: argparse.Namespace) -> dict[str, Any]:
    questions = {name: ("library", name) for name in NAMES} | {"neuron": ("neuron",)}
    if options.path is not None:
        os.stat(options.path)
        questions["io"] = ("route", options.path)
    with ThreadPoolExecutor(len(questions)) as pool:
        answers = dict(
            zip(questions, pool.map(lambda words: _ask(options.timeout, *words), questions.values()), strict=True)
        )
    libraries = {name: answers[name] for name in NAMES}
    problems = [
        f"{name}: {facts['status']}: {facts.get('error') or facts['attempts'][-1][1]}"
        for name, facts in answers.items()
        if facts.get("status", "ok") not in ("ok", "missing", "forbidden")
    ]
    return {
        "accelrt": accelrt.__version__,
        "libraries": libraries,
        "devices": libraries["cuda"].pop("devices", []),
        "neuron": answers["neuron"],
        "io": answers.get("io"),
        "problems": [*problems, *_version_problems(libraries)],
    }


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield f"accelrt {report['accelrt']}"
    for name, facts in report["libraries"].items():
        version = ".".join(map(str, facts.get("version", ())))
        words = (facts["status"], version, facts.get("path"), facts.get("simulated") and "(a test double)")
        yield f"{name:<10}{' '.join(filter(None, words))}"
        for place, reason in facts.get("attempts", ()):
            yield f"          tried {place}: {reason.removeprefix(f'{place}: ')}"
        if "fix" in facts:
            yield f"          fix: {facts['fix']}"
    for device in report["devices"]:
        capability, memory = ".".join(map(str, device["compute_capability"])), size_text(device["total_memory"])
        yield f"GPU {device['ordinal']}: {device['name']}, {memory}, compute capability {capability}, {device['uuid']}"
    if not report["devices"]:
        yield "GPUs: none"
    if "cores" in (neuron := report["neuron"]):
        visible = neuron.get("visible_cores", "?")
        yield f"Neuron: generation {neuron['generation']}, {neuron['cores']} cores, {visible} visible"
    if "route" in (io := report["io"] or {}):
        yield f"Device I/O on {io['path']} takes the {io['route']} route. {io['reason']}"
    yield from (f"PROBLEM {problem}" for problem in report["problems"])
    if not report["problems"]:
        yield "Nothing that is installed is broken."
