"""Read a kernel's argument types from text such as "float32, const float32*, void*, int64"."""

import re
from typing import NamedTuple

MAX_PARAMETERS = 120
MAX_LENGTH = 16384

SCALARS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_FLOAT8 = ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_ELEMENTS = {name: name for name in (*SCALARS, *(f"float8_{kind}" for kind in _FLOAT8))}
_C_NAMES = {
    **{f"{name}_t": name for name in SCALARS if "int" in name},
    **{"float": "float32", "double": "float64", "half": "float16", "__half": "float16", "__nv_bfloat16": "bfloat16"},
    **{"short": "int16", "int": "int32", "long": "int64", "long long": "int64", "size_t": "uint64"},
    **{"unsigned char": "uint8", "unsigned short": "uint16", "unsigned": "uint32", "unsigned int": "uint32"},
    **{"unsigned long": "uint64", "unsigned long long": "uint64"},
}


class Parameter(NamedTuple):
    dtype: str | None  # None for void*
    pointer: bool
    const: bool


def parse(signature: str) -> list[Parameter]:
    if not isinstance(signature, str):
        raise TypeError(f"signature must be a string of types, not {type(signature).__name__}")
    if len(signature) > MAX_LENGTH or signature.count(",") >= MAX_PARAMETERS:
        raise ValueError(f"signature is past the limit of {MAX_PARAMETERS} types or {MAX_LENGTH} characters")
    if not signature.strip():
        return []
    return [_parameter(text, number) for number, text in enumerate(signature.split(","), 1)]


def _parameter(text: str, number: int) -> Parameter:
    element, star, rest = text.partition("*")
    words = element.split()
    name = " ".join(word for word in words if word != "const")
    dtype = _ELEMENTS.get(name) or _C_NAMES.get(name)
    known = (dtype is not None or name == "void") if star else dtype in SCALARS
    if not known or re.sub(r"const|__restrict__|\s", "", rest):
        raise ValueError(
            f"signature has {text.strip()!r} as type {number}; each must be one of {', '.join(SCALARS)}, "
            "a pointer to one such as 'const float32*', or 'void*'"
        )
    return Parameter(dtype, bool(star), "const" in words)
