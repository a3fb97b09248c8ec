"""The package as tools see it: help(), editors, PyInstaller and vLLM's search for plug-ins."""

import ast
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support import ROOT, run

from accelrt._pyinstaller import IMPORTS_OF_COMPILED_MODULES

PACKAGES = ["", ".cuda", ".cufile", ".cublas", ".cublaslt", ".cudnn", ".nvrtc", ".neuron", ".neff", ".safetensors"]


def public_callables(package):
    module = import_module(f"accelrt{package}")
    for value in (getattr(module, name) for name in module.__all__):
        if callable(value) and not (inspect.isclass(value) and issubclass(value, BaseException)):
            yield value
        if inspect.isclass(value):
            for base in (base for base in value.__mro__ if base.__module__.startswith("accelrt")):
                members = (getattr(value, name, None) for name in vars(base) if not name.startswith("_"))
                yield from filter(inspect.isroutine, members)


def constructor_in_stub(compiled):
    """The names of its parameters; or None, for a class that is written in Python."""
    stub = Path(ROOT, *compiled.__module__.split(".")).with_suffix(".pyi")
    if not stub.exists():
        return None
    (found,) = (node for node in ast.parse(stub.read_text()).body if getattr(node, "name", "") == compiled.__name__)
    methods = [node.args for node in found.body if getattr(node, "name", "") == "__init__"]
    return [argument.arg for args in methods for argument in (*args.args[1:], *args.kwonlyargs)]


@pytest.mark.parametrize("package", PACKAGES)
def test_all_that_is_public_has_its_signature(package):
    for value in public_callables(package):
        parameters = inspect.signature(value).parameters
        assert "kwargs" not in parameters, value
        if inspect.isclass(value) and "__pyx_vtable__" in vars(value):
            assert list(parameters) == constructor_in_stub(value), value


def test_the_hook_lists_what_compiled_modules_import():
    sources = "\n".join(path.read_text() for kind in ("*.pyx", "*.pxi") for path in (ROOT / "accelrt").rglob(kind))
    found = {first or second for first, second in re.findall(r"^ *(?:import (\S+)|from (\S+) import)", sources, re.M)}
    assert {name for name in found if not name.startswith("accelrt")} == set(IMPORTS_OF_COMPILED_MODULES)


def test_the_entry_point_is_light_and_says_once_what_it_lacks():
    code = """
import sys
sys.modules["vllm"] = None
from accelrt.vllm import register
register(), register()
print([name for name in ("numpy", "torch", "accelrt.cuda", "accelrt.cufile") if name in sys.modules])
"""
    done = run([sys.executable, "-c", code])
    (message,) = done.stderr.splitlines()
    assert done.stdout == "[]\n" and "load format is not available" in message and "offload back end" in message
