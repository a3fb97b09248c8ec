"""Compile CUDA C++ with the host's compiler, so that a kernel's own source runs on the CPU."""

import ctypes
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from accelrt.errors import Unsupported
from accelrt.testing import _arguments, _native

_DEVICE_HEADERS = Path(__file__).with_name("device")
_FLAGS = ("-std=c++17", "-O1", "-w", "-fPIC", "-fvisibility=hidden", "-fno-gnu-unique", "-fstack-clash-protection")
_AS_ON_A_GPU = (
    "-fno-strict-aliasing",
    "-fwrapv",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-ipa-reference-addressable",
)
_SMALL_HEADERS = {
    "cuda_runtime.h": "",
    "math_constants.h": "#define CUDART_INF_F INFINITY\n#define CUDART_NAN_F NAN\n#define CUDART_PI_F float(M_PI)\n",
    **{
        f"cuda/std/{name}": f"#include <{name}>\nnamespace cuda {{ namespace std = ::std; }}\n"
        for name in ("array", "cassert", "climits", "cmath", "cstddef", "cstdint", "limits", "type_traits", "utility")
    },
}
_ATTRIBUTES = r"(?:__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|alignas\s*\([^()]*\))"
_KERNEL_NAME = re.compile(rf"\b__global__\b(?:{_ATTRIBUTES}|[^;{{(])*?(?!__attribute__)\b(\w+)\s*(?:<[^;{{(]*>)?\s*\(")
_DYNAMIC_SHARED = re.compile(r"\b(?:extern\s+__shared__|__shared__\s+extern)\b([^;\[]*?)(\w+)\s*(\[[^;]*);")
_STATIC_SHARED = re.compile(r"\b(?:static\s+__shared__|__shared__(?:\s+static\b)?)")
_INLINE_PTX = re.compile(r'\b(?:asm|__asm|__asm__)\b[\w\s]*\(\s*(?:"[^";]*"\s*)*"[^"]*;')
_ENTRIES = """
extern "C" __attribute__((visibility("default"))) void lend_{number}(const char *slots) {{
    sim::Launch<{sizes}>::call({kernel}, slots, true);
}}
extern "C" __attribute__((visibility("default"))) void thread_{number}(const char *slots) {{
    sim::Launch<{sizes}>::call({kernel}, slots, false);
}}
"""


def _run_tool(command: list[str], text: str, folder: str | None = None) -> str:
    try:
        done = subprocess.run(
            command, input=text, cwd=folder, capture_output=True, encoding="utf-8", errors="surrogateescape"
        )
    except OSError as error:
        raise Unsupported(f"register_source needs g++ and binutils, or another g++ in CXX: {error}") from None
    if done.returncode:
        faults = [line for line in done.stderr.splitlines() if "error" in line or "undefined" in line]
        raise Unsupported("the simulator cannot run this source:\n" + "\n".join(faults[:10] or [done.stderr]))
    return done.stdout


def _compile(text: str, *flags: str, folder: str | None = None) -> str:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    return _run_tool([*compiler, *_FLAGS, *_AS_ON_A_GPU, *flags, "-"], text, folder)


def _preprocessed(source: str, options: list[str], headers: Mapping[str, str]) -> str:
    with TemporaryDirectory(prefix="accelrt-") as folder:
        for name, text in {**_SMALL_HEADERS, **headers}.items():
            if os.path.isabs(name) or ".." in Path(name).parts:
                raise ValueError(f"the name of a header must not lead out of its folder, as {name!r} does")
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8", "surrogateescape")
        text = '#include <simulated_cuda.h>\n#line 1 "program.cu"\n' + source.removeprefix("\ufeff")
        return _compile(text, "-E", f"-I{folder}", f"-I{_DEVICE_HEADERS}", *options, "-x", "c++")


def _for_the_host(code: str) -> str:
    if _INLINE_PTX.search(code):
        raise Unsupported("the simulator cannot run this source: it has inline PTX. Use register_kernel")

    def as_reference(match: re.Match[str]) -> str:
        element = re.sub(_ATTRIBUTES, "", match[1])
        return f"auto &{match[2]} = sim::dynamic_shared<{element} {match[3]}>();"

    code = _STATIC_SHARED.sub("static", _DYNAMIC_SHARED.sub(as_reference, code))  # one block runs at a time
    return re.sub(r"\b__(?:global|device)__\b|(?<![(\w])__noinline__\b", "", code)


@cache
def spell(symbol: str) -> tuple[str, str]:
    """A kernel's bare name, and a C++ expression for its address."""
    if not symbol.startswith("_Z"):
        return symbol, f"&{symbol}"
    plain = _run_tool(["c++filt"], symbol).strip().removeprefix("void ").replace("(anonymous namespace)::", "")
    name, _, parameters = plain.rpartition("(")
    return name.partition("<")[0].rpartition("::")[2], f"static_cast<void (*)({parameters}>(&{name})"


class _Entry(NamedTuple):
    lend: Any
    thread: Any
    variables: dict[str, tuple[int, bytes]]  # the address and the first value of each, in the host's library


def _variables_of(library: ctypes.CDLL, path: str) -> dict[str, tuple[int, bytes]]:
    listed = re.findall(r"^(\S+) (\w) (\w+) (\w+)$", _run_tool(["nm", "--format=posix", path], ""), re.M)
    start = next(int(value, 16) for name, _, value, _ in listed if name == "lend_0")
    base = (ctypes.cast(library["lend_0"], ctypes.c_void_p).value or 0) - start
    variables = {}
    for name, kind, value, size in listed:
        if kind in "bBdDV":
            address = base + int(value, 16)
            # The device's compiler leaves the name of a static variable plain.
            variables[re.sub(r"^_ZL\d+", "", name)] = address, ctypes.string_at(address, int(size, 16))
    return variables


@contextmanager
def _with_variables(entry: _Entry, of_module: Mapping[str, Any]) -> Iterator[None]:
    """One library serves every module of its source, so the module's values are put in it for one launch."""
    lent = []
    for name, variable in of_module.items():
        address, first = entry.variables.get(name, (0, b""))
        if len(first) != variable.size:
            continue
        device, host = (
            _arguments.lend(variable.address, "uint8", writable=True),
            _native.array_at(address, len(first), "uint8"),
        )
        initial = ctypes.string_at(variable.initial, variable.size) if variable.initial else bytes(variable.size)
        # A first value may hold an address, which is right only in the host's own.
        ctypes.memmove(address, first if device.tobytes() == initial else device.tobytes(), variable.size)
        lent.append((device, host, host.copy()))
    yield
    for device, host, before in lent:
        device[host != before] = host[host != before]  # the kernel may also have written through a pointer to it


class Source:
    """It is built at a first launch, for all its kernels that are loaded by then: only they say which templates."""

    def __init__(
        self, source: str, options: Iterable[str], headers: Mapping[str, str], folders: Iterable[str | os.PathLike[str]]
    ) -> None:
        if not isinstance(source, str):
            raise TypeError(f"source must be CUDA C++ as text, not {type(source).__name__}")
        if isinstance(options, str) or isinstance(folders, str):
            raise TypeError("options and include_dirs must be lists, not single strings")
        flags = [option.replace("--define-macro=", "-D").replace("--include-path=", "-I") for option in options]
        flags = [flag for flag in flags if flag.startswith(("-D", "-U", "-I"))]  # the rest are about device code
        code = _preprocessed(source, [*flags, *(f"-I{os.fspath(folder)}" for folder in folders)], headers)
        self.names = set(_KERNEL_NAME.findall(re.sub(r"^#.*", "", code, flags=re.M)))
        if not self.names:
            raise ValueError("source has no __global__ function")
        self._code = _for_the_host(code)
        self._entries: dict[str, _Entry] = {}
        _compile(self._code, "-fsyntax-only", "-x", "c++-cpp-output")

    def has_built(self, symbol: str) -> bool:
        return symbol in self._entries

    def build(self, kernels: Mapping[str, list[int]], needed: str) -> None:
        """`kernels` has the sizes of each one's arguments, by its symbol."""
        try:
            self._entries = self._link(kernels)
        except Unsupported:  # some may be of an earlier source, whose kernels had the same names
            self._entries |= self._link({needed: kernels[needed]})

    def _link(self, kernels: Mapping[str, list[int]]) -> dict[str, _Entry]:
        entries = (
            _ENTRIES.format(number=number, sizes=", ".join(map(str, sizes)), kernel=spell(symbol)[1])
            for number, (symbol, sizes) in enumerate(kernels.items())
        )
        with TemporaryDirectory(prefix="accelrt-") as folder:
            _compile(self._code + "".join(entries), "-shared", "-okernels.so", "-x", "c++-cpp-output", folder=folder)
            library = ctypes.CDLL(path := os.path.join(folder, "kernels.so"))
            variables = _variables_of(library, path)
        return {
            name: _Entry(library[f"lend_{number}"], library[f"thread_{number}"], variables)
            for number, name in enumerate(kernels)
        }

    def run(self, symbol: str, dimensions: Any, values: int, variables: Mapping[str, Any]) -> None:
        entry = self._entries[symbol]
        entry.lend(ctypes.c_void_p(values))
        with _with_variables(entry, variables):
            if fault := _native.core().sim_run_compiled(entry.thread, dimensions, ctypes.c_void_p(values)):
                raise _native.KernelFault(f"{symbol}: {fault.decode(errors='replace')}")
