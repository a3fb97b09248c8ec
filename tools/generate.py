"""Derive the raw layer and the symbol tables from include/abi.

Each function gets a slot in one pointer table, and two ways to call through it:
the exported function in accelrt.raw, and an inline twin for accelrt's own steps
that turns the vendor's status into accelrt's.
"""

import pprint
from collections.abc import Iterator
from pathlib import Path

from tools import abi

PACKAGE = Path(__file__).resolve().parent.parent / "accelrt"
BANNER = "# Generated from include/abi by tools/generate.py. Do not edit.\n"

# What a raw call returns while its slot is empty, by result type.
NOT_LOADED = {
    "CUresult": "CUDA_ERROR_NOT_INITIALIZED",
    "CUfileError_t": "CUfileError_t(CU_FILE_DRIVER_NOT_INITIALIZED, CUDA_SUCCESS)",
    "ssize_t": "transfer_not_loaded()",
    "cublasStatus_t": "CUBLAS_STATUS_NOT_INITIALIZED",
    "cudnnStatus_t": "CUDNN_STATUS_NOT_INITIALIZED",
    "nvrtcResult": "NVRTC_ERROR_INTERNAL_ERROR",  # NVRTC has no code for it
    "NRT_STATUS": "NRT_UNINITIALIZED",
    "size_t": "0",
    "const char *": "NULL",
    "void *": "NULL",
    "void": "",
}

# How the inline twin makes a Status of the result. Other results are plain values.
TO_STATUS = {
    **dict.fromkeys(abi.STATUS_TYPES.values(), "from_code"),
    "CUfileError_t": "from_cufile_error",
    "ssize_t": "from_cufile_count",
}


def declare_type(item: abi.Enum | abi.Record | abi.Opaque | abi.Alias) -> Iterator[str]:
    match item:
        case abi.Enum(name, members):
            yield f"ctypedef enum {name}:" if name else "cdef enum:"
            yield from (f"    {member} = {value}" for member, value in members.items())
        case abi.Record(keyword, name, fields):
            yield f"ctypedef {keyword} {name}:"
            yield from (f"    {field.replace('[]', '[0]')}" for field in fields)
        case abi.Opaque(name, tag, is_pointer):
            yield f"cdef struct {tag}"
            yield f"ctypedef {tag} {'*' * is_pointer}{name}"
        case abi.Alias(_, declaration):
            yield f"ctypedef {declaration}{' noexcept nogil' if '(' in declaration else ''}"
    yield ""


def signature(function: abi.Function, result: str, name: str) -> str:
    return f"{result} {name}({', '.join(function.parameters).replace('struct ', '')}) noexcept nogil"


def call_through(function: abi.Function, slot: int, when_empty: str) -> tuple[list[str], str]:
    """The lines that fetch the pointer, and the expression that calls it."""
    fetch = [
        f"    cdef void* pointer = slots[{slot}]",
        "    if pointer == NULL:",
        f"        return {when_empty}".rstrip(),
    ]
    return fetch, f"(<{function.name}_pointer>pointer)({function.arguments})"


def define_raw(function: abi.Function, slot: int) -> list[str]:
    fetch, call = call_through(function, slot, NOT_LOADED[function.result])
    return [
        f"ctypedef {signature(function, function.result, f'(*{function.name}_pointer)')}",
        f"cdef {signature(function, function.result, function.name)}:",
        *fetch,
        f"    {call}" if function.result == "void" else f"    return {call}",
        "",
    ]


def define_checked(function: abi.Function, slot: int) -> list[str]:
    if function.result in TO_STATUS or function.result == "void":
        result = "Status"
        fetch, call = call_through(function, slot, f"failure(UNSUPPORTED, {slot}, 0)")
        if function.result == "void":
            finish = [f"    {call}", "    return 0"]
        else:
            finish = [f"    return {TO_STATUS[function.result]}({slot}, {call})"]
    else:
        result = function.result
        fetch, call = call_through(function, slot, NOT_LOADED[result])
        finish = [f"    return {call}"]
    return [
        f"ctypedef {signature(function, function.result, f'(*{function.name}_pointer)')}",
        f"cdef inline {signature(function, result, function.name)}:",
        *fetch,
        *finish,
        "",
    ]


def type_names(libraries: list[abi.Library]) -> list[str]:
    return [item.name for library in libraries for item in library.types if item.name]


def render(libraries: list[abi.Library]) -> dict[str, list[str]]:
    owned = [(library.name, function) for library in libraries for function in library.functions]
    functions = [function for _, function in owned]
    enums = {enum.name: enum.members for library in libraries for enum in library.enums if enum.name}
    symbols = [(library, function.name, function.optional) for library, function in owned]
    return {
        "_raw_declarations.pxi": [
            *(line for library in libraries for item in library.types for line in declare_type(item)),
            *(f"cdef {signature(function, function.result, function.name)}" for function in functions),
        ],
        "_raw_definitions.pxi": [
            line for slot, function in enumerate(functions) for line in define_raw(function, slot)
        ],
        "_core/_slot_count.pxi": ["cdef enum:", f"    SLOT_COUNT = {len(functions)}"],
        "_core/_checked_calls.pxi": [
            f"from accelrt.raw cimport {', '.join(type_names(libraries))}",
            *(line for slot, function in enumerate(functions) for line in define_checked(function, slot)),
        ],
        "_core/_tables.py": [
            "# Slot -> (library, symbol, optional).",
            f"SYMBOLS: list[tuple[str, str, bool]] = {pprint.pformat(symbols)}",
            f"ENUMS: dict[str, dict[str, int]] = {pprint.pformat(enums, sort_dicts=False)}",
        ],
    }


def generate() -> None:
    for name, lines in render(abi.read_libraries()).items():
        path = PACKAGE / name
        text = BANNER + "\n".join(lines) + "\n"
        # An untouched file keeps its date, so nothing is rebuilt for it.
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    generate()
