"""The parts of the hardware run."""

import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tools.hardware import models, tree, wheels
from tools.hardware.report import Outcome, shortened
from tools.hardware.suite import run_suite
from tools.hardware.workspace import Ending, Workspace

_DEMOS = {"nearest_words": [], "nearest_words_torch": ["--torch"]}
_NEEDS = {
    "cupy_arrays": "cupy",
    "kv_cache": "torch",
    "nearest_words_torch": "torch",
    "resnet18": "matplotlib",
    "torch_dataloader": "torch",
    "torch_stream": "torch",
}
_PACKAGES = re.compile(
    "numpy|torch|transformers|huggingface.hub|safetensors|cupy.*|cuda-bindings|nvidia-(cublas|cudnn|cufile|cuda-nvrtc).*"
)
_BENCHMARK_SECONDS = 240  # in which transformers can compile its graphs
_FOR_CUFILE = ("/proc/modules", "/run/udev")
# accelrt is not yet built, and a machine with no GPU should not have to wait for that.
_COUNT_GPUS = """
import ctypes, sys
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
sys.exit(0 if count.value else f"The driver gave status {status}, and no device.")
"""


def _of_command(name: str, ending: Ending) -> Outcome:
    failures = {} if ending.status == 0 else {f"{name} {ending}": ending.output}
    return Outcome(details=shortened(ending.output), failures=failures)


def _wheels(pack: Path) -> wheels.Choice:
    requirements = wheels.requirements_in("hardware.txt") + wheels.requirements_in("hardware-peers.txt")
    return wheels.choose(pack / "wheels", requirements)


def _lacking_for_cufile() -> list[str]:
    return [path for path in _FOR_CUFILE if not os.path.exists(path)]


def machine(workspace: Workspace, options: Namespace, deadline: float) -> Outcome:
    manifest = json.loads((options.pack / "manifest.json").read_text())
    digest = hashlib.sha256(b"".join((tree.ROOT / path).read_bytes() for path in tree.sources())).hexdigest()
    installed = {f"{each.name} {each.version}" for each in metadata.distributions() if _PACKAGES.fullmatch(each.name)}
    choice = _wheels(options.pack)
    brought = ("-".join(wheel.name.split("-")[:2]) for wheel in choice.wheels)
    lines = [
        f"Commit: {tree.commit() or 'unknown here'}; the pack was made at {manifest['commit']}",
        f"Digest of the sources: {digest[:12]}",
        f"System: {platform.platform()}, {len(os.sched_getaffinity(0))} cores",
        f"Python: {platform.python_version()} at {sys.executable}",
        f"The machine's packages: {', '.join(sorted(installed))}",
        f"From the pack, since the machine lacks them or has them too old: {', '.join(sorted(brought)) or 'none'}",
        *(
            f"Not here: {name}, for want of {lack}"
            for name, lack in choice.unmet.items()
            if "benchmarks" in options.parts
        ),
        f"The pack's models: {models.NOTE}",
    ]
    if lacking := _lacking_for_cufile():
        lines.append(
            f"The machine lacks {' and '.join(lacking)}, so cuFile runs with the preload tests/support/usual_machine.c"
        )
    if shutil.which("nvidia-smi"):
        question = ["--query-gpu=name,driver_version,memory.total,compute_mode", "--format=csv,noheader"]
        lines.append(f"GPU, driver, memory, mode: {workspace.run('nvidia-smi', *question, deadline=deadline).output}")
    outcome = Outcome(details="\n".join(lines))
    here = {"python": "{}.{}".format(*sys.version_info), "machine": platform.machine()}
    for fact, value in here.items():
        if manifest[fact] != value:
            advice = f"Run `make hardware-pack ARGS=--{fact}={value}` on a connected machine."
            outcome.failures[f"the pack is for {fact} {manifest[fact]}, and not {value}"] = advice
    if not options.simulator and (probe := workspace.python("-c", _COUNT_GPUS, deadline=deadline)).status != 0:
        outcome.failures["there is no GPU; ARGS=--simulator rehearses the run without one"] = probe.output
    return outcome


def build(workspace: Workspace, options: Namespace, deadline: float) -> Outcome:
    workspace.copy_sources()
    workspace.unpack(options.pack, _wheels(options.pack).wheels)
    ending = workspace.python("setup.py", "--quiet", "build_ext", "--inplace", deadline=deadline)
    if ending.status == 0 and _lacking_for_cufile():
        library = workspace.folder / "usual_machine.so"
        ending = workspace.run(
            "cc", "-shared", "-fPIC", "tests/support/usual_machine.c", "-o", library, "-ldl", deadline=deadline
        )
        workspace.preload = library
    return _of_command("the build", ending)


def doctor(workspace: Workspace, options: Namespace, deadline: float) -> Outcome:
    return _of_command("accelrt doctor", workspace.python("-m", "accelrt", "doctor", ".", deadline=deadline))


def check(workspace: Workspace, options: Namespace, deadline: float) -> Outcome:
    flags = ["--simulator"] if options.simulator else []
    ending = workspace.python("-m", "accelrt", "check", *flags, deadline=deadline)
    outcome = _of_command("accelrt check", ending)
    outcome.summary = ending.output.strip().rpartition("\n")[2]
    return outcome


def example_names() -> list[str]:
    """Those for a GPU. `hardware` is their helper, and the model of `gpt2` would not fit in the pack."""
    names = sorted({*_DEMOS, *(path.stem for path in tree.ROOT.glob("examples/*.py"))})
    return [name for name in names if name not in ("hardware", "gpt2") and not name.startswith("neuron")]


def examples(workspace: Workspace, options: Namespace, deadline: float) -> Outcome:
    def run(name: str) -> Ending:
        if name in _DEMOS:
            return workspace.python("examples/nearest_words.py", *_DEMOS[name], deadline=deadline)
        arguments = [models.snapshot(workspace.hub, "timm/resnet18.a1_in1k")] if name == "torchrun_workers" else []
        return workspace.python(f"examples/{name}.py", *arguments, deadline=deadline)

    skipped = [name for name in options.examples if name in _NEEDS and not find_spec(_NEEDS[name])]
    chosen = [name for name in options.examples if name not in skipped]
    endings = {name: run(name) for name in chosen if name in _DEMOS}  # alone, since they report a speed
    others = [name for name in chosen if name not in _DEMOS]
    with ThreadPoolExecutor(options.jobs) as pool:
        endings |= zip(others, pool.map(run, others), strict=True)

    outcome = Outcome(details="".join(f"-- {name} was skipped: it needs {_NEEDS[name]}\n" for name in skipped))
    for name, ending in endings.items():
        outcome.details += f"-- {name}\n{shortened(ending.output)}\n"
        if ending.status != 0:
            outcome.failures[f"the example {name} {ending}"] = ending.output
        elif "SIMULATOR" in ending.output and not options.simulator:
            outcome.failures[f"the example {name} fell back on the simulator"] = ending.output
    failed = len(outcome.failures)
    outcome.summary = f"{len(endings) - failed} passed, {failed} failed, {len(skipped)} skipped"
    return outcome


def tests(workspace: Workspace, options: Namespace, deadline: float) -> Outcome:
    arguments = [*([] if options.simulator else ["--hardware"]), *shlex.split(options.tests)]
    return run_suite(workspace, arguments, jobs=options.jobs, seconds_each=options.test_seconds, deadline=deadline)


def benchmarks(workspace: Workspace, options: Namespace, deadline: float) -> Outcome:
    arguments = ["benches", "-p", "pytest_benchmark.plugin", "--gpu", *(["--simulator"] if options.simulator else [])]
    arguments += shlex.split(options.benchmarks)
    seconds_each = max(options.test_seconds, _BENCHMARK_SECONDS)
    return run_suite(workspace, arguments, jobs=1, seconds_each=seconds_each, deadline=deadline)
