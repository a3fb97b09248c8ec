"""Derive the raw layer and the symbol tables from include/abi.

Each function gets a slot in one pointer table, and two ways to call through it: the exported function in accelrt.raw,
and a checked twin for accelrt's own steps, which turns the vendor's status into accelrt's. The twins are inline
functions of one C header, since Cython would otherwise write all of them out again for each module.
"""

import pprint
import re
from collections.abc import Iterator

from tools import abi

BANNER = "Generated from include/abi by tools/generate.py. Do not edit."
CHECKED_CALLS = "build/generated/checked_calls.h"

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
    "long": "0",
    "const char *": "NULL",
    "void *": "NULL",
    "void": "",
}

# The function of _core/vendor.pxd that makes a Status of the result, and its arguments. Other results are plain values.
TO_STATUS = {
    **dict.fromkeys(abi.STATUS_TYPES.values(), ("from_code", "result")),
    "CUfileError_t": ("from_cufile_error", "result.err, result.cu_err"),
    "ssize_t": ("from_cufile_count", "result"),
}

CHECKED_PREAMBLE = """
/* _core/vendor.pxd defines these. */
static CYTHON_INLINE void *accelrt_slot(int slot);
static CYTHON_INLINE int64_t accelrt_unsupported(int slot);
static CYTHON_INLINE int64_t accelrt_from_code(int slot, int code);
static CYTHON_INLINE int64_t accelrt_from_cufile_error(int slot, int code, int driver_code);
static CYTHON_INLINE int64_t accelrt_from_cufile_count(int slot, Py_ssize_t count);
"""


def without_gil(declaration: str) -> str:
    return f"{declaration} noexcept nogil" if "(" in declaration else declaration


def declare_type(item: abi.Enum | abi.Record | abi.Opaque | abi.Alias) -> Iterator[str]:
    match item:
        case abi.Enum(name, members):
            yield f"ctypedef enum {name}:" if name else "cdef enum:"
            yield from (f"    {member} = {value}" for member, value in members.items())
        case abi.Record(keyword, name, fields):
            yield f"ctypedef {keyword} {name}:"
            yield from (f"    {without_gil(field.replace('[]', '[0]'))}" for field in fields)
        case abi.Opaque(name, tag, is_pointer):
            yield f"cdef struct {tag}"
            yield f"ctypedef {tag} {'*' * is_pointer}{name}"
        case abi.Alias(_, declaration):
            yield f"ctypedef {without_gil(declaration)}"
    yield ""


def signature(function: abi.Function, result: str, name: str) -> str:
    return f"{result} {name}({', '.join(function.parameters).replace('struct ', '')}) noexcept nogil"


def define_raw(function: abi.Function, slot: int) -> list[str]:
    call = f"(<{function.name}_pointer>pointer)({function.arguments})"
    return [
        f"ctypedef {signature(function, function.result, f'(*{function.name}_pointer)')}",
        f"cdef {signature(function, function.result, function.name)}:",
        f"    cdef void* pointer = slots[{slot}]",
        "    if pointer == NULL:",
        f"        return {NOT_LOADED[function.result]}".rstrip(),
        f"    {call}" if function.result == "void" else f"    return {call}",
        "",
    ]


def gives_status(function: abi.Function) -> bool:
    return function.result in TO_STATUS or function.result == "void"


def declare_checked(function: abi.Function) -> str:
    result = "Status" if gives_status(function) else function.result
    return "    " + signature(function, result, f'{function.name} "accelrt_checked_{function.name}" ')


def without_type(parameter: str, libraries: list[abi.Library]) -> str:
    """Cython names the vendor's types in its own way, so a pointer that involves one reaches C as a void pointer."""
    words = re.findall(r"\w+", parameter)
    for item in (item for library in libraries for item in library.types if item.name in words[:-1]):
        is_pointer = item.is_pointer if isinstance(item, abi.Opaque) else "*" in getattr(item, "declaration", "")
        if is_pointer or "*" in parameter:
            return f"const void *{words[-1]}" if "const" in words else f"void *{words[-1]}"
    return parameter


def define_checked(function: abi.Function, slot: int, libraries: list[abi.Library]) -> list[str]:
    parameters = ", ".join(without_type(parameter, libraries) for parameter in function.parameters) or "void"
    call = f"call({function.arguments})"
    if function.result in TO_STATUS:
        convert, arguments = TO_STATUS[function.result]
        finish = [f"{function.result} result = {call};", f"return accelrt_{convert}({slot}, {arguments});"]
    else:
        finish = [f"{call};", "return 0;"] if function.result == "void" else [f"return {call};"]
    result = "int64_t" if gives_status(function) else function.result
    when_empty = f"accelrt_unsupported({slot})" if gives_status(function) else NOT_LOADED[function.result]
    return [
        f"static inline {result} accelrt_checked_{function.name}({parameters}) {{",
        f"    {function.result} (*call)({parameters}) = accelrt_slot({slot});",
        f"    if (call == NULL) return {when_empty};",
        *(f"    {line}" for line in finish),
        "}",
    ]


def type_names(libraries: list[abi.Library]) -> list[str]:
    return [item.name for library in libraries for item in library.types if item.name]


def render(libraries: list[abi.Library]) -> dict[str, list[str]]:
    owned = [(library.name, function) for library in libraries for function in library.functions]
    functions = [function for _, function in owned]
    enums = {enum.name: enum.members for library in libraries for enum in library.enums if enum.name}
    symbols = [(library, function.name, function.optional) for library, function in owned]
    return {
        "accelrt/_raw_declarations.pxi": [
            *(line for library in libraries for item in library.types for line in declare_type(item)),
            *(f"cdef {signature(function, function.result, function.name)}" for function in functions),
        ],
        "accelrt/_raw_definitions.pxi": [
            line for slot, function in enumerate(functions) for line in define_raw(function, slot)
        ],
        "accelrt/_slot_count.pxi": ["cdef enum:", f"    SLOT_COUNT = {len(functions)}"],
        "accelrt/_core/_checked_calls.pxi": [
            f"from accelrt.raw cimport _Bool, {', '.join(type_names(libraries))}",
            'cdef extern from "checked_calls.h":',
            *map(declare_checked, functions),
        ],
        CHECKED_CALLS: [
            *(f'#include "abi/{library.name}.h"' for library in libraries),
            CHECKED_PREAMBLE,
            *(line for slot, function in enumerate(functions) for line in define_checked(function, slot, libraries)),
        ],
        "accelrt/_core/_tables.py": [
            "# Slot -> (library, symbol, optional).",
            f"SYMBOLS: list[tuple[str, str, bool]] = {pprint.pformat(symbols)}",
            f"ENUMS: dict[str, dict[str, int]] = {pprint.pformat(enums, sort_dicts=False)}",
        ],
    }


def generate() -> None:
    for name, lines in render(abi.read_libraries()).items():
        path = abi.ROOT / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join([f"/* {BANNER} */" if path.suffix == ".h" else f"# {BANNER}", *lines, ""])
        # An untouched file keeps its date, so nothing is rebuilt for it.
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    generate()
