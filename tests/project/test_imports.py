"""Imports point one way, and a program imports only the libraries that it uses."""

import re
import sys

import pytest
from support import ROOT, run

# A package may import those in earlier rows, and no other.
LAYERS = [
    ["errors", "_dl"],
    ["raw"],
    ["_core"],
    ["cuda", "neff", "nvrtc"],
    ["_io", "cublas", "cudnn"],
    ["cufile", "cublaslt", "neuron"],
    ["plan", "safetensors"],
    ["capi", "dcp", "testing", "vllm"],
    ["cli", "_pyinstaller"],
    ["__main__"],
]
RANKS = {package: rank for rank, layer in enumerate(LAYERS) for package in layer}


def imported_packages(source):
    """By `import` or `cimport`, at any depth; by a module's name in a string; or as an attribute of accelrt."""
    code = re.sub(r'""".*?"""|(^|\s)#[^\n]*', "", source, flags=re.S | re.M)
    found = re.findall(r"""(?:\bfrom |import |import_module\(f?"|[ (])accelrt\.(\w+)(?=[\w.]*[ ("\n])""", code)
    for names in re.findall(r"from accelrt c?import (\([^)]*\)|.*)", code):
        found += re.findall(r"(?<!as )\b\w+", names)
    return set(found) & set(RANKS)


def sources_by_package():
    for path in sorted((ROOT / "accelrt").rglob("*")):
        top = path.relative_to(ROOT / "accelrt").parts[0]
        is_generated = path.suffix == ".pxi" and path.name.startswith("_")
        if path.suffix in (".py", ".pyx", ".pxd", ".pxi") and top != "__init__.py" and not is_generated:
            yield ("capi" if top.startswith("capi") else top.partition(".")[0]), path


def test_each_package_imports_only_those_below_it():
    upward = [
        f"{path.relative_to(ROOT)} imports {imported}"
        for package, path in sources_by_package()
        for imported in imported_packages(path.read_text())
        if imported != package and RANKS[imported] >= RANKS[package]
    ]
    assert upward == []


@pytest.mark.parametrize(
    "source",
    [
        "from accelrt.plan._plan cimport Plan\n",
        "def later():\n    from accelrt import errors as e, plan\n",
        "from accelrt cimport (\n    plan,\n)\n",
        "cimport accelrt.plan._plan\n",
        'import_module("accelrt.plan")\n',
        "made = accelrt.plan.Plan()\n",
    ],
)
def test_every_spelling_of_an_import_is_seen(source):
    assert "plan" in imported_packages(source)


HOST_FILES = """
from accelrt import cufile
with cufile.File("data", "w+") as file, cufile.Queue() as queue:
    assert file.write(bytes(3 << 20)) == file.submit_read(bytearray(3 << 20)).result() == 3 << 20
    assert file.read_many([(bytearray(5), 0)]) == queue.write([("other", bytes(5), 0)]).result() == [5]
"""
HOST_CHECKPOINT = """
import numpy as np
from accelrt import safetensors
safetensors.save({"w": np.arange(6).reshape(2, 3).T}, "model.safetensors")
assert safetensors.load("model.safetensors")["w"].sum() == 15
"""
NEURON_SUBMIT = """
from accelrt import neuron, testing
testing.start("nrt")
neff = testing.make_neff({"x": ((1,), "int8")}, {"y": ((1,), "int8")})
testing.start("nrt").register_model(neff, None)
assert neuron.Model(neff).bind().submit().result() is None
"""


@pytest.mark.simulator
@pytest.mark.parametrize("program", [HOST_FILES, HOST_CHECKPOINT, NEURON_SUBMIT], ids=["files", "checkpoint", "neuron"])
def test_work_that_needs_no_cuda_imports_none_of_it(program, tmp_path):
    report = "import sys; print([name for name in sys.modules if name.startswith('accelrt.cuda')])"
    assert run([sys.executable, "-c", program + report], cwd=tmp_path).stdout == "[]\n"


@pytest.mark.simulator
def test_a_file_opened_before_cuda_started_still_waits_for_streams(tmp_path):
    code = """
import sys
import numpy as np
from accelrt import cufile, testing
file = cufile.File("data", "w")
simulator = testing.start()
from accelrt import cuda
host, stream = np.zeros(4, "float32"), cuda.Stream()
cuda.copy_async(host, cuda.to_device(np.ones(4, "float32")), stream)
simulator.reset()
before = set(sys.modules)
file.write(host)
assert any("Synchronize" in name for name in simulator.calls) and set(sys.modules) == before
print(np.fromfile("data", "float32").sum())
"""
    assert run([sys.executable, "-c", code], cwd=tmp_path).stdout == "4.0\n"
