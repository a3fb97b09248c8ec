"""The doctor's questions. Each runs in a process of its own, and reports every fact as soon as it has it."""

import json
import os
import sys
from collections.abc import Iterator
from tempfile import NamedTemporaryFile
from typing import Any

import accelrt
from accelrt._core.libraries import LIBRARIES
from accelrt._core.versions import runtime_version

Facts = Iterator[dict[str, Any]]


def _cuda() -> Facts:
    from accelrt import cuda

    try:
        devices = [cuda.Device(ordinal) for ordinal in range(cuda.device_count())]
    except accelrt.CudaError as error:
        if error.name != "CUDA_ERROR_NO_DEVICE":
            raise
        devices = []
    facts = ("ordinal", "name", "uuid", "total_memory", "compute_capability")
    yield {"devices": [{fact: getattr(device, fact) for fact in facts} for device in devices]}


def is_absent(error: accelrt.LibraryUnavailable) -> bool:
    """Only a file that is not there is no fault; the dynamic loader then names the file that was asked for."""
    return not os.environ.get(f"ACCELRT_LIB_{error.library.upper()}") and all(
        place == "cuda-pathfinder" or reason.startswith(f"{place}: cannot open shared object file: No such")
        for place, reason in error.attempts
    )


def _library(name: str) -> Facts:
    try:
        library = accelrt.load(name)
    except accelrt.LibraryForbidden as error:
        yield {"status": "forbidden", "fix": str(error)}
        return
    except accelrt.LibraryUnavailable as error:
        status = "missing" if is_absent(error) else "broken"
        yield {"status": status, "attempts": error.attempts, "fix": error.advice}
        return
    yield {"status": "ok", "path": library.path, "simulated": library.simulated}
    yield {"version": library.version}
    if name == "cuda":
        yield from _cuda()
    elif name == "nvrtc":
        yield {"cuda_major": library.version[0]}
    elif LIBRARIES[name].runtime_version:
        yield {"cuda_major": runtime_version(name)[0]}


def _neuron() -> Facts:
    from accelrt import neuron

    yield {"generation": neuron.generation().name, "cores": neuron.core_count()}
    yield {"visible_cores": neuron.visible_core_count()}


def _route(path: str) -> Facts:
    from accelrt import cufile

    yield {"path": path, "nvidia_fs": cufile.nvidia_fs_loaded()}
    if os.path.isdir(path):
        with NamedTemporaryFile(dir=path, prefix="accelrt-doctor-") as scratch:
            file = cufile.File(scratch.name)
    else:
        file = cufile.File(path)
    yield {"route": file.route, "reason": file.route_reason}


def main(answers: str, question: str, *arguments: str) -> None:
    with open(answers, "w", buffering=1, encoding="utf-8") as output:
        try:
            for facts in {"library": _library, "neuron": _neuron, "route": _route}[question](*arguments):  # type: ignore[operator]
                print(json.dumps(facts), file=output)
        except (accelrt.Error, OSError) as error:
            status = "stub" if getattr(error, "name", "") == "CUDA_ERROR_STUB_LIBRARY" else "failed"
            print(json.dumps({"status": status, "error": str(error)}), file=output)


if __name__ == "__main__":
    main(*sys.argv[1:])
