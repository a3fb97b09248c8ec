"""Describe the public Python API and the command line, one fact to a line, and say which facts no longer hold."""

import argparse
import ast
import dataclasses
import enum
import inspect
import json
import os
import pkgutil
import re
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from support import ROOT, fake_library, run, save_file

import accelrt
from accelrt import cli, testing
from accelrt._core.loader import NAMES

PROTOCOLS = re.compile(
    r"__(enter|exit|len|getitem|setitem|iter|contains|call|eq|hash|index|array|dlpack\w*|cuda_\w+|version)__"
)
CYTHON_ONLY = ("capi", "raw")
NEED_TORCH = ("dcp", "safetensors.torch")


def public_modules() -> list[ModuleType]:
    names = [found.name for found in pkgutil.iter_modules(accelrt.__path__) if not found.name.startswith("_")]
    names = [name for name in names if name not in CYTHON_ONLY + NEED_TORCH]
    return [accelrt, *(import_module(f"accelrt.{name}") for name in names)]


def public_names(module: ModuleType) -> list[str]:
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    return list(getattr(module, "__all__", [name for name in defined if not name.startswith("_")]))


def parse(parameters: str) -> ast.arguments:
    function = ast.parse(f"def _({parameters}): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    return function.args


def normalised(parameters: str) -> str:
    """Without `self` and annotations, so that a function reads the same in Python and in Cython."""
    arguments = parse(re.sub(r"^\$?(self|cls|type|module)\b,? ?(/,? ?)?", "", parameters))
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(arguments)})"


def python_parameters(function: Any) -> str:
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return ast.unparse(definition.args)


def signature(function: Any) -> str:
    """Defaults are given as they are written: inspect cannot evaluate one that names a C constant."""
    function = inspect.unwrap(function)
    if inspect.isfunction(function) or inspect.ismethod(function):
        return normalised(python_parameters(function))
    return normalised(function.__text_signature__[1:-1].replace("accelrt._core.precision.Math.", ""))


def constructor(cls: type) -> str | None:
    """None where users cannot construct the class, or where it takes a built-in's arguments."""
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    if not owner.__module__.startswith("accelrt"):
        return None
    if dataclasses.is_dataclass(owner):
        fields = [each.replace(annotation=each.empty) for each in inspect.signature(owner).parameters.values()]
        return normalised(", ".join(map(str, fields)))
    if inspect.isfunction(vars(owner)["__init__"]):
        return signature(vars(owner)["__init__"])
    # The source says whether it only raises, and cannot be out of date as a docstring can.
    source = (ROOT / f"{owner.__module__.replace('.', '/')}.pyx").read_text()
    found = re.search(rf"^cdef class {owner.__name__}\b.*?def __init__\((.*?)\):\s+(\w*)", source, re.M | re.S)
    assert found, f"no __init__ in the source of {owner.__name__}"
    without_c_types = re.sub(r" (not|or) None|\b(\w+ )+(?=\w+(=|,|$))", "", " ".join(found[1].split()))
    return None if found[2] == "raise" else normalised(without_c_types)


def instance_attributes(cls: type) -> set[str]:
    names = set(inspect.get_annotations(cls))
    initialiser = vars(cls).get("__init__")
    if inspect.isfunction(initialiser) and not dataclasses.is_dataclass(cls):
        nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(initialiser))))
        stored = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
        names |= {node.attr for node in stored if ast.unparse(node.value) == "self"}
    return {name for name in names if not name.startswith("_")}


def class_facts(path: str, cls: type, public: Iterable[object]) -> Iterator[str]:
    for base in cls.__mro__[1:-1]:
        if base in public or base.__module__ == "builtins" or base in (enum.Enum, enum.Flag):
            yield f"{path} is a subclass of {base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{name} = {member.value!r}" for name, member in cls.__members__.items())
        return
    if parameters := constructor(cls):
        yield f"{path}{parameters}"
    own = [base for base in cls.__mro__ if base.__module__.startswith("accelrt")]
    yield from (f"{path}.{name} is an attribute" for base in own for name in instance_attributes(base))
    for name in {name for base in own for name in vars(base)}:
        member = getattr(cls, name, None)
        if name.startswith("_") and not (PROTOCOLS.fullmatch(name) and member):
            continue
        if not callable(member):
            yield f"{path}.{name} is an attribute"
        elif name.startswith("_") and name != "__dlpack__":  # the other protocols' callers pass no names
            yield f"{path} has {name}"
        else:
            yield f"{path}.{name}{signature(member)}"


def module_facts(modules: list[ModuleType]) -> Iterator[str]:
    exported = {
        f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in public_names(module)
    }
    classes = [value for value in exported.values() if isinstance(value, type)]
    for path, value in exported.items():
        if isinstance(value, type):
            yield f"{path} is a class"
            yield from class_facts(path, value, classes)
        elif callable(value):
            yield f"{path}{signature(value)}"
        elif isinstance(value, tuple):
            yield from (f"{path} holds {item!r}" for item in value)
        else:
            yield f"{path} is an attribute"


def package_facts() -> Iterator[str]:
    from accelrt.testing import plugin

    yield from (f"accelrt has {name}" for name in vars(accelrt) if PROTOCOLS.fullmatch(name))
    for name in (module.__name__.removeprefix("accelrt.") for module in public_modules()[1:]):
        yield f"accelrt.{name} is a module"
    for name, value in vars(plugin).items():
        if "fixture" in type(value).__name__.lower():
            yield f"pytest has the fixture {name}"


def environment_facts() -> Iterator[str]:
    for path in (path for pattern in ("*.py", "*.pyx", "*.pxi") for path in (ROOT / "accelrt").rglob(pattern)):
        if "cli" not in path.relative_to(ROOT).parts:
            source = path.read_text()
            names = re.findall(r'"((?:ACCELRT|NEURON|CUFILE)_[A-Z_]*[A-Z])"', source)
            names += [f"ACCELRT_LIB_{name.upper()}" for name in NAMES if '"ACCELRT_LIB_{' in source]
            yield from (f"the environment has {name}" for name in names if re.search("environ|getenv", source))


def flag_facts(parser: argparse.ArgumentParser, command: str = "accelrt") -> Iterator[str]:
    yield f"`{command}` is a command"
    required, position = [], 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from flag_facts(child, f"{command} {name}")
            continue
        value = "takes no value" if action.nargs == 0 else f"defaults to {action.default!r}"
        yield from (f"`{command}` {flag} {value}" for flag in action.option_strings)
        yield from (f"`{command}` {action.dest} can be {choice}" for choice in action.choices or ())
        if not action.option_strings:
            yield f"`{command}` argument {position} is {action.metavar or action.dest}"
            position += 1
        if action.required:
            required.append(action.option_strings[0] if action.option_strings else str(action.metavar))
    yield f"`{command}` requires {', '.join(required) or 'nothing'}"


def key_paths(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")


def doctor_environment(folder: Path) -> dict[str, object]:
    """A library in each state that adds keys, whatever this machine has."""
    extras = {
        "cuda": "long cuDriverGetVersion(int *v) { *v = 13000; return 0; }"
        "long cuDeviceGetCount(int *n) { *n = 1; return 0; }"
        "long cuDeviceGetName(char *name) { *name = 0; return 0; }",
        "cufile": "long cuFileGetVersion(void) { __builtin_trap(); } long cuFileDriverOpen(void) { return 5001; }",
        "nvrtc": "long nvrtcVersion(int *major, int *minor) { *major = 13, *minor = 0; return 0; }",
        "nrt": "long nrt_get_version(long *v) { *v = 2; return 0; }",
    }
    environment: dict[str, object] = {f"ACCELRT_LIB_{name.upper()}": os.devnull for name in NAMES}
    for name, extra in extras.items():
        library = fake_library(name, folder / f"{name}.so", extra=f"int accelrt_stand_in; {extra}")
        environment[f"ACCELRT_LIB_{name.upper()}"] = library
    return environment


def json_facts() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.neff").write_bytes(testing.make_neff({"x": ((1,), "int8")}, {"y": ((1,), "int8")}))
        save_file({"w": np.zeros(1, "float32")}, folder / "model.safetensors")
        quick = ["--size", "64K", "--blocks", "4K", "--threads", "1", "--seconds", "0.01", "--routes", "host"]
        runs: list[tuple[str, list[object], dict[str, object]]] = [
            ("doctor", [folder], doctor_environment(folder)),
            ("check", ["--simulator"], {"ACCELRT_DRIVER_ONLY": 1}),
            ("inspect", [folder / "model.neff"], {}),
            ("inspect", [folder / "model.safetensors"], {}),
            ("inspect", [folder / "absent"], {}),
            ("bench io", [folder, *quick], {}),
            ("bench calls", ["--simulator"], {}),
        ]
        for command, arguments, environment in runs:
            words = [sys.executable, "-m", "accelrt", *command.split(), *arguments, "--json"]
            report = json.loads(run(words, env=environment, status=None).stdout)
            yield from (f"`{command} --json` has {path}" for path in key_paths(report))


def facts() -> set[str]:
    return {
        *module_facts(public_modules()),
        *package_facts(),
        *environment_facts(),
        *flag_facts(cli._parser()),
        *json_facts(),
    }


def torch_facts() -> set[str]:
    return set(module_facts([import_module(f"accelrt.{name}") for name in NEED_TORCH]))


def parameters_of(text: str) -> inspect.Signature:
    """Each default is kept as its text."""
    arguments = parse(text)
    for defaults in (arguments.defaults, arguments.kw_defaults):
        defaults[:] = [node and ast.Constant(ast.unparse(node)) for node in defaults]  # type: ignore[misc]
    return inspect.signature(eval(f"lambda {ast.unparse(arguments)}: None"))


def accepts_every_old_call(old_text: str, new_text: str) -> bool:
    old, new = (list(parameters_of(text).parameters.values()) for text in (old_text, new_text))
    for position, before in enumerate(old):
        after = next((each for each in new if each.name == before.name), None)
        if after is None or before.default not in (before.empty, after.default):
            return False
        widened = before.kind in (before.POSITIONAL_ONLY, before.KEYWORD_ONLY)
        if after.kind != before.kind and not (widened and after.kind == after.POSITIONAL_OR_KEYWORD):
            return False
        if before.kind <= before.VAR_POSITIONAL and new.index(after) != position:
            return False
    added = [each for each in new if each.name not in {before.name for before in old}]
    return all(each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in added)


def broken(promised: Iterable[str], current: Iterable[str]) -> list[str]:
    """The promises that the current facts do not keep."""
    current, call = set(current), re.compile(r"([\w.]+)\((.*)\)")
    signatures = {match[1]: match[2] for match in map(call.fullmatch, current) if match}

    def has_grown(promise: str) -> bool:
        match = call.fullmatch(promise)
        return bool(match and match[1] in signatures and accepts_every_old_call(match[2], signatures[match[1]]))

    return sorted(promise for promise in promised if promise not in current and not has_grown(promise))
