"""The sdist, the wheel that is built from it, and what other projects do with that wheel."""

import io
import shutil
import site
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import support
from support import ROOT

pytestmark = [pytest.mark.packaging, pytest.mark.simulator]

THEIR_TESTS = """
import sys
import pytest

def test_the_plugin_is_idle_until_it_is_asked_for():
    assert "testing/lib" not in open("/proc/self/maps").read() and "numpy" not in sys.modules

def test_a_failure_is_injected(accelrt_simulator):
    import accelrt.cuda
    accelrt_simulator.fail("cuMemAlloc_v2", 2)
    with pytest.raises(accelrt.CudaError, match="OUT_OF_MEMORY"):
        accelrt.cuda.empty(1)

@pytest.fixture
def array(accelrt_simulator):
    import accelrt.cuda
    return accelrt.cuda.empty(1)

def test_a_fixture_is_no_leak(array):
    assert array.nbytes == 4

def test_a_leak_is_caught(array):
    sys.kept = array
"""


def run(command, **options):
    return support.run(command, env={"PYTHONPATH": ""}, timeout=1500, **options).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    ignored = shutil.ignore_patterns(".*", "build", "*.so", "_*.pxi", "*.egg-info", "_tables.py", "lib")
    source = shutil.copytree(ROOT, folder / "source", ignore=ignored)
    run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source])  # the sdist, then from it
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """An environment that has the wheel, and this one's packages but not this checkout."""
    environment = tmp_path_factory.mktemp("venv")
    run([sys.executable, "-m", "venv", "--without-pip", environment])
    next(environment.glob("lib/*/site-packages")).joinpath("outer.pth").write_text("\n".join(site.getsitepackages()))
    run(
        [environment / "bin/python", "-m", "pip", "install", "--no-deps", "--no-index", "--ignore-installed", wheel],
        cwd=environment,
    )
    return environment / "bin/python"


def test_the_wheel_is_whole_small_and_self_contained(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    stubs = {
        str(path.relative_to(ROOT))
        for pattern in ("*.pyi", "*.py", "device/*.h")
        for path in (ROOT / "accelrt").rglob(pattern)
    }
    assert names >= {*stubs, *(f"accelrt/{name}" for name in ("py.typed", "include/accelrt.h", "include/abi/nrt.h"))}
    assert {name for name in names if name.endswith((".pxd", ".pyx", ".c"))} == {"accelrt/raw.pxd", "accelrt/capi.pxd"}
    assert any(name.endswith("licenses/LICENSE") for name in names) and wheel.stat().st_size < 3_000_000
    verdict = " ".join(run([sys.executable, "-m", "auditwheel", "show", wheel]).split())
    assert 'consistent with the following platform tag: "manylinux_' in verdict


def test_the_command_and_the_headers_are_installed(python, tmp_path):
    assert "accelrt 0." in run([python.with_name("accelrt"), "doctor"], cwd=tmp_path)
    include = Path(run([python, "-c", "import accelrt; print(accelrt.get_include())"], cwd=tmp_path).strip())
    assert include.is_relative_to(python.parent.parent) and (include / "accelrt.h").exists()


def test_another_project_uses_the_test_kit(python, tmp_path):
    (tmp_path / "test_theirs.py").write_text(THEIR_TESTS)
    output = run(
        [python, "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-p", "no:benchmark"], cwd=tmp_path, status=1
    )
    assert "4 passed, 1 error" in output and "leaked: {'device memory': 1}" in output


def test_the_downstream_example_builds_against_the_wheel(python, tmp_path):
    source = shutil.copytree(ROOT / "examples/downstream", tmp_path / "source")
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "installed", source]
    run([python, "-m", "pip", *install], cwd=tmp_path)
    assert "match NumPy" in run([python, "-m", "downstream"], cwd=tmp_path / "installed")


def test_a_module_built_against_the_first_release_runs_on_todays(python, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs the repository's history")
    first = run(["git", "log", "--diff-filter=A", "--format=%H", "--", "include/accelrt.h"], cwd=ROOT).split()[-1]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "archive", first], cwd=ROOT))) as archive:
        archive.extractall(tmp_path, filter="data")
    run([python, "-m", "tools.generate"], cwd=tmp_path)
    example = tmp_path / "examples/downstream"
    support.run([python, "setup.py", "build_ext", "--inplace"], cwd=example, env={"PYTHONPATH": tmp_path})
    assert "match NumPy" in run([python, "-m", "downstream"], cwd=example)


FROZEN_PROGRAM = """
import accelrt
import numpy as np

accelrt.testing.start()
accelrt.safetensors.save({"w": np.arange(4.0)}, "model.safetensors")
weights = accelrt.safetensors.load("model.safetensors", device=0)["w"]
with accelrt.cufile.File("copy", "w") as file:
    print(file.submit_write(weights).result(), weights.numpy().sum(), accelrt.neuron.Tensor(2).nbytes)
"""


def test_a_frozen_program_runs(python, tmp_path):
    (tmp_path / "program.py").write_text(FROZEN_PROGRAM)
    run([python, "-m", "PyInstaller", "--log-level", "WARN", "program.py"], cwd=tmp_path)
    assert run([tmp_path / "dist/program/program"], cwd=tmp_path) == "32 6.0 8\n"
    assert not (tmp_path / "dist/program/_internal/torch").exists()
