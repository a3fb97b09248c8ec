"""test a GPU or a Neuron device: real transfers, products and kernels, each compared with NumPy"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import accelrt
from accelrt.cli import _device
from accelrt.cli._text import seconds, table

Row = dict[str, Any]
_TIMEOUTS_IN_ALL = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _device.add_arguments(parser)
    parser.add_argument("--neff", help="a Neuron model to execute, which must be one that you trust")
    parser.add_argument("--folder", type=Path, help="where to make the scratch files (default: the temporary folder)")
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=20,
        help=f"seconds that each check gets; all together get {_TIMEOUTS_IN_ALL} times that (default 20)",
    )


class _Lost(Exception):
    """The process that runs the checks has crashed or hung."""


class _Child:
    """Runs checks in turn, until one fails: an error on a device can spoil the context for all later work."""

    def __init__(self, request: dict[str, Any]) -> None:
        ours, theirs = os.pipe()
        command = [sys.executable, "-P", "-m", "accelrt.cli._check_child", str(theirs), json.dumps(request)]
        quiet, self._log = subprocess.DEVNULL, Path(request["folder"], "stderr")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=log, pass_fds=[theirs])
        os.close(theirs)
        self._answers = Connection(ours, writable=False)

    def answer(self, timeout: float) -> Row:
        if not self._answers.poll(timeout):
            raise _Lost(f"it hung: there was no answer in {timeout:.3g} seconds")
        try:
            return dict(json.loads(self._answers.recv_bytes()))
        except EOFError:
            self.await_exit(timeout)
            raise _Lost("it ended the process") from None

    def await_exit(self, timeout: float) -> None:
        try:
            code = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise _Lost(f"it hung: the process did not exit in {timeout:.3g} seconds") from None
        if code:
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            last_words = self._log.read_text(errors="replace").strip().splitlines()[-1:]
            raise _Lost(": ".join([f"it crashed ({how})", *last_words]))

    def stop(self) -> None:
        self._answers.close()
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # a process can be stuck inside a driver
            self._process.wait(1)


class _SelfTest:
    """The checks of one kind of device. `suite` names the module that has them."""

    def __init__(self, suite: str, subject: object, options: argparse.Namespace, folder: str) -> None:
        self.request = {"suite": suite, "subject": subject, "simulator": options.simulator, "folder": folder}
        self.timeout: float = options.timeout
        self.deadline = time.monotonic() + _TIMEOUTS_IN_ALL * self.timeout
        self.device: Row = {}
        self.is_absent = False
        self.names: list[str] = []
        self.rows: list[Row] = []

    def _seconds_left(self) -> float:
        return max(min(self.timeout, self.deadline - time.monotonic()), 0)

    def fail(self, name: str, detail: str, seconds: float = 0) -> None:
        self.rows.append({"name": name, "status": "failed", "detail": detail, "seconds": round(seconds, 3)})

    def _open(self, child: _Child) -> str | None:
        """Why the device cannot be used, or None."""
        try:
            greeting = child.answer(self._seconds_left())
        except _Lost as loss:
            return f"the device could not be opened: {loss}"
        if "error" in greeting:
            self.is_absent = greeting["absent"]
            return str(greeting["error"])
        self.device, self.names = greeting["device"], greeting["checks"]
        return None

    def _follow(self, child: _Child) -> None:
        for name in self.names[len(self.rows) :]:
            began = time.monotonic()
            try:
                self.rows.append(child.answer(self._seconds_left()))
            except _Lost as loss:
                self.fail(name, str(loss), time.monotonic() - began)
            if self.rows[-1]["status"] == "failed":
                return
        try:
            child.await_exit(max(self._seconds_left(), 1))
        except _Lost as loss:
            self.fail("the exit of the process", str(loss))

    def run(self) -> str | None:
        """Why no check could even be listed, or None."""
        while not self.names or len(self.rows) < len(self.names):
            child = _Child(self.request | {"first": len(self.rows)})
            try:
                obstacle = self._open(child) if self._seconds_left() else "the time was up"
                if obstacle is None:
                    self._follow(child)
                elif not self.names:
                    return obstacle
                else:
                    for name in self.names[len(self.rows) :]:
                        self.fail(name, f"it was not run: {obstacle}")
            finally:
                child.stop()
        return None


def run(options: argparse.Namespace) -> dict[str, Any]:
    with TemporaryDirectory(dir=options.folder, prefix="accelrt-check-") as folder:
        gpu = _SelfTest("accelrt.cli._cuda_checks", options.device, options, folder)
        if (no_gpu := gpu.run()) and not gpu.is_absent:
            raise accelrt.Unsupported(no_gpu)
        neuron = _SelfTest("accelrt.cli._neuron_checks", options.neff, options, folder)
        if (no_neuron := neuron.run()) and (options.neff or not neuron.is_absent):
            neuron.fail("Neuron runtime", no_neuron)
    if not (rows := gpu.rows + neuron.rows):
        raise accelrt.Unsupported(f"{no_gpu}. Also, {no_neuron}")
    simulated = [test.device.pop("simulated", False) for test in (gpu, neuron)]
    return {
        "accelrt": accelrt.__version__,
        "simulated": any(simulated),
        "device": gpu.device or None,
        "neuron": neuron.device or None,
        "checks": rows,
        "problems": [f"{row['name']}: {row['detail']}" for row in rows if row["status"] == "failed"],
    }


def describe(report: dict[str, Any]) -> Iterator[str]:
    gpu, neuron, counts = report["device"], report["neuron"], Counter(row["status"] for row in report["checks"])
    places = [f"device {gpu['ordinal']}: {gpu['name']}"] if gpu else []
    places += [f"Neuron {neuron['generation']}"] if neuron else []
    yield f"accelrt {report['accelrt']} on {', and '.join(places) or 'no device'}"
    if report["simulated"]:
        yield "This is the SIMULATOR, so it says nothing of a device."
    rows = [(row["status"].replace("failed", "FAILED"), row["name"], row["detail"]) for row in report["checks"]]
    yield from table(("result", "check", "detail"), rows)
    yield ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
