"""The code in the README and the manual runs, their links lead somewhere, and every public name is documented."""

import importlib
import inspect
import re
import sys
import sysconfig

import numpy as np
import pytest
from support import ROOT, add_neff, compile_library, run, run_python, save_file

import accelrt

README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    "",
    ".cuda",
    ".cufile",
    ".cublas",
    ".cublaslt",
    ".cudnn",
    ".nvrtc",
    ".neuron",
    ".neff",
    ".safetensors",
    ".safetensors.numpy",
    ".testing",
    ".cli",
]
STAND_INS = """
import support
support.add_neff()
simulator.register_kernel("_Z5scaleIfEvT_PS0_x", "float32, float32*, int64", lambda *_: None)
simulator.register_source('__device__ int counter = 5; extern "C" __global__ void bump(int n) { counter += n; }')
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def build_modules(page, folder):
    """Each Cython or C block names its file on its first line."""
    for source in blocks(page, "cython") + blocks(page, "c"):
        (path := folder / source.split()[1]).write_text(source)
        if path.suffix == ".pyx":
            run([sys.executable, "-m", "cython", "-3", path])
        includes = f"-I{sysconfig.get_paths()['include']}"
        compile_library(path.with_suffix(".c").read_text(), path.with_suffix(".so"), includes)


@pytest.mark.simulator
def test_the_readme_runs_as_written_in_an_empty_folder(tmp_path):
    """Nothing is prepared for it: it makes its own files, and starts the simulator itself."""
    code = "\n".join(blocks(README, "python"))
    promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.M)
    printed = run([sys.executable, "-c", code + "print(accelrt.testing.start().violations)"], cwd=tmp_path).stdout
    assert printed.splitlines() == [*promised, "[]"]


@pytest.mark.simulator
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=[pytest.mark.vendor] * ("nvrtc.compile(" in "".join(blocks(page, "python")))
        )
        for page in PAGES
        if page != README and blocks(page, "python")
    ],
)
def test_the_code_runs(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if "nvrtc.compile(" in code and not accelrt.is_available("nvrtc"):
        pytest.skip("needs NVRTC")
    np.ones((8192, 384), "float32").tofile(tmp_path / "table.bin")
    save_file({"weight": np.ones((2, 2), "float32")}, tmp_path / "model.safetensors")
    (tmp_path / "model.neff").write_bytes(add_neff())
    (tmp_path / "page.py").write_text(code)
    build_modules(page, tmp_path)
    if "def test_" in code:
        command = [sys.executable, "-m", "pytest", "-p", "accelrt.testing.plugin", "page.py"]
        assert "passed" in run(command, cwd=tmp_path).stdout
    else:
        assert run_python(STAND_INS + "import page\nprint(simulator.violations)", cwd=tmp_path).stdout.endswith("[]\n")


@pytest.mark.simulator
@pytest.mark.torch
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "py")], ids=lambda page: page.name)
def test_the_code_that_needs_torch_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "py")))  # Triton reads its kernels' source
    code = "simulator.register_kernel('add_one', '', lambda *_: None)\nimport page\nprint(simulator.violations)"
    assert run_python(code, torch=True, cwd=tmp_path).stdout.endswith("[]\n")


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    ]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= {link for _, link in links}


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """Those that GitHub gives to the headings. It numbers a heading that is repeated."""
    names = [
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.+)$", prose(page), re.M)
    ]
    return {
        f"{name}-{names[:index].count(name)}" if name in names[:index] else name for index, name in enumerate(names)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]*)#([^)]*)\)", prose(page))
    assert [(link, name) for link, name in links if name not in anchors(page.parent / (link or page.name))] == []


def public_members(kind):
    ours = {name for base in kind.__mro__ if base.__module__.startswith("accelrt") for name in vars(base)}
    for name, member in inspect.getmembers(kind):
        if name in ours and name[0] != "_" and (callable(member) or inspect.isdatadescriptor(member)):
            yield name, member


@pytest.mark.parametrize("module", [f"accelrt{name}" for name in MODULES])
def test_every_public_name_has_a_docstring(module):
    module = importlib.import_module(module)
    for value in filter(callable, (getattr(module, name) for name in module.__all__)):
        assert value.__doc__, value
        for name, member in public_members(value) if inspect.isclass(value) else ():
            # A stored attribute can have no docstring, so its class tells of it.
            assert member.__doc__ or any(f"`{name}`" in (base.__doc__ or "") for base in value.__mro__), member
