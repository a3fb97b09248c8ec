"""Read a kernel's argument types from text such as "float32, const float* __restrict__ x, {int*, int64}, bytes[24]"."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from accelrt._core.dtypes import itemsize

MAX_PARAMETERS = 256
MAX_ARRAYS = 120
MAX_BYTES = 32764  # the driver's limit on all of a kernel's arguments
MAX_LENGTH = 16384
MAX_DEPTH = 16
TENSOR_MAP_BYTES = 128

SCALARS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_FLOAT8 = tuple(f"float8_{kind}" for kind in ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"))
_CUDA_FLOAT8 = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e8m0": "float8_e8m0fnu"}
_NUMBERS = {
    **{name: name for name in (*SCALARS, *_FLOAT8)},
    **{f"{name}_t": name for name in SCALARS if "int" in name},
    **{f"__nv_fp8_{kind}": name for kind, name in _CUDA_FLOAT8.items()},
    **{"float": "float32", "double": "float64", "cuFloatComplex": "complex64", "cuDoubleComplex": "complex128"},
    **dict.fromkeys(("half", "__half", "__nv_half", "Half"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16", "BFloat16"), "bfloat16"),
    **dict.fromkeys(("size_t", "uintptr_t", "ulong", "CUdeviceptr", "cudaTextureObject_t"), "uint64"),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t"), "int64"),
    **{"uint": "uint32", "ushort": "uint16", "uchar": "uint8", "__nv_fp8_storage_t": "uint8", "cuComplex": "complex64"},
}
_LANES = {"char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64"}
_LANES |= {f"u{name}": f"u{dtype}" for name, dtype in _LANES.items()} | {"float": "float32", "double": "float64"}
_VECTORS = {
    **{f"{name}{count}": (dtype, count) for name, dtype in _LANES.items() for count in (1, 2, 3, 4)},
    **{f"{name}2": (_NUMBERS[name], 2) for name in ("half", "__half", "__nv_half", "nv_bfloat16", "__nv_bfloat16")},
    **{f"__nv_fp8x{count}_{kind}": (name, count) for kind, name in _CUDA_FLOAT8.items() for count in (2, 4)},
    "dim3": ("uint32", 3),
}
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long"}
_IGNORED_WORDS = {"volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__", "struct"}
_DECLARATION = re.compile(
    r"(?P<body>\{.*\})?(?P<words>[\w\s]*)(?P<stars>\*[\w\s*]*)?(?P<extents>(?:\[\s*\d*\s*\]\s*)*)"
)


class Parameter(NamedTuple):
    """A "number", "pointer", "bytes", "tensor_map" or "struct"; or for Triton, a "constant" or a "spread".

    A spread's members are arguments of their own.
    """

    kind: str
    size: int = 0
    alignment: int = 1
    dtypes: tuple[str, ...] = ()  # a number's, or those that a pointer takes; none for any
    multiple: int = 1  # of which the address or the integer must be
    const: bool = False
    strided: bool = False
    of_triton: bool = False
    members: tuple["Parameter", ...] = ()
    offset: int = 0  # within its struct
    name: str = ""
    value: object = None  # a constant's
    expand: Callable[[Any, str], tuple[object, ...]] | None = None  # makes a spread's values, given one and its label


def number(dtype: str) -> Parameter:
    return Parameter("number", itemsize(dtype), itemsize(dtype), (dtype,))


def pointer(dtypes: tuple[str, ...], multiple: int) -> Parameter:
    return Parameter("pointer", 8, 8, dtypes, multiple)


def tensor_map(alignment: int = TENSOR_MAP_BYTES) -> Parameter:
    return Parameter("tensor_map", TENSOR_MAP_BYTES, alignment)


def _struct(members: list[Parameter], alignment: int = 1) -> Parameter:
    placed, end = [], 0
    for member in members:
        placed.append(member._replace(offset=end + -end % member.alignment))
        end, alignment = placed[-1].offset + member.size, max(alignment, member.alignment)
    return Parameter("struct", end + -end % alignment, alignment, members=tuple(placed))


def _vector(dtype: str, count: int) -> Parameter:
    return _struct([number(dtype)] * count, 1 if count == 3 else min(itemsize(dtype) * count, 16))


def passed(parameters: "list[Parameter] | tuple[Parameter, ...]") -> Iterator[Parameter]:
    """Those that the driver is given."""
    for parameter in parameters:
        if parameter.kind == "spread":
            yield from passed(parameter.members)
        elif parameter.kind != "constant":
            yield parameter


def _count_arrays(parameter: Parameter) -> int:
    return (parameter.kind in ("pointer", "tensor_map")) + sum(map(_count_arrays, parameter.members))


def check_limits(parameters: list[Parameter]) -> None:
    given = list(passed(parameters))
    if (
        len(given) > MAX_PARAMETERS
        or _struct(given).size > MAX_BYTES + 4
        or sum(map(_count_arrays, given)) > MAX_ARRAYS
    ):
        raise ValueError(
            f"signature is past the limit of {MAX_PARAMETERS} types, {MAX_ARRAYS} pointers or {MAX_BYTES} bytes"
        )


def parse(signature: str, map_alignment: int = TENSOR_MAP_BYTES) -> list[Parameter]:
    """`map_alignment` is that of a tensor map within a struct. It is 64 in older toolkits."""
    if not isinstance(signature, str):
        raise TypeError(f"signature must be a string of types, not {type(signature).__name__}")
    if len(signature) > MAX_LENGTH or signature.count("{") > MAX_PARAMETERS:
        raise ValueError(f"signature is past the limit of {MAX_LENGTH} characters or {MAX_PARAMETERS} structs")
    text = " ".join(re.sub(r"//[^\n]*|/\*.*?\*/|\b\w+::|\[\[\w+\]\]", " ", signature, flags=re.S).split())
    text = text[1:-1].strip() if text.startswith("(") and text.endswith(")") else text
    parameters = []
    for place, part in enumerate(_split(text, ",") if text not in ("", "void") else [], 1):
        try:
            parameters.append(_declaration(part, 0, map_alignment))
        except _Unknown as error:
            raise ValueError(
                f"signature has {part!r} as type {place}{error}; each must be one of {', '.join(SCALARS)}, a C or CUDA "
                "name of such a type or of a float8, a pointer such as 'const float32*' or 'void*', a struct such as "
                "'{float32*, int64}', 'bytes[24]' or 'tensor_map'. For a type of your own, write its members; and for "
                "a pointer to one, write 'void*'"
            ) from None
    check_limits(parameters)
    return parameters


class _Unknown(Exception):
    """Its text, if it has any, goes after the place of the type in an error."""


def _split(text: str, separator: str) -> list[str]:
    """At each separator that is outside braces."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "{") - (character == "}")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def _members(text: str, depth: int, map_alignment: int) -> list[Parameter]:
    """Commas part types. In C's own form, with semicolons, they part names of one type."""
    if depth > MAX_DEPTH:
        raise _Unknown(f", which is nested more than {MAX_DEPTH} deep")
    statements = _split(text, ";")
    if len(statements) == 1:
        return [_declaration(part, depth, map_alignment) for part in _split(text, ",")]
    members = []
    for first, *others in (_split(statement, ",") for statement in statements if statement):
        shared = re.sub(r"(\*[\w\s*]*|\w+)[\s\d\[\]]*$", "", first)
        members += [_declaration(part, depth, map_alignment) for part in (first, *(f"{shared} {x}" for x in others))]
    return members


def _take_type(words: list[str]) -> str:
    """Remove the words of a type from the front of the list, and give its one name."""
    if not words:
        raise _Unknown
    if words[0] not in _INTEGER_WORDS:
        return words.pop(0)
    own = set()
    while words and words[0] in _INTEGER_WORDS:
        own.add(words.pop(0))
    bits = 8 if "char" in own else 16 if "short" in own else 64 if "long" in own else 32
    if words[:1] == ["double"]:
        raise _Unknown
    return "char" if own == {"char"} else f"{'u' * ('unsigned' in own)}int{bits}"


def _value_of(name: str, map_alignment: int) -> Parameter:
    if name in ("tensor_map", "CUtensorMap"):
        return tensor_map(map_alignment)
    if name in _VECTORS:
        return _vector(*_VECTORS[name])
    if name not in _NUMBERS and name != "char":
        raise _Unknown
    return number(_NUMBERS.get(name, "int8"))


def _pointer_to(target: Parameter | None) -> Parameter:
    if target is None or target.kind == "tensor_map":
        return pointer((), 1 if target is None else 64)
    if target.kind == "pointer":
        return pointer(("uint64", "int64"), 8)
    dtypes = {member.dtypes for member in target.members or [target]}
    is_plain = len(dtypes) == 1 and all(member.kind == "number" for member in target.members)
    return pointer(dtypes.pop() if is_plain else (), target.alignment)


def _repeated(element: Parameter, count: int) -> Parameter:
    if not 0 < element.size * count <= MAX_BYTES:
        raise _Unknown(f", whose size is not from 1 to {MAX_BYTES} bytes")
    return element._replace(size=element.size * count) if element.kind == "bytes" else _struct([element] * count)


def _declaration(text: str, depth: int, map_alignment: int) -> Parameter:
    text = re.sub(r"=[^{};]*$", "", text).strip()  # a default value
    text = re.sub(r"\(\s*(\*[\w\s]*)\)[\s\d\[\]]+$", r"\1", text)  # a pointer to arrays
    text = re.sub(r"\bstruct \w+(?=[\w\s]*\*)(?![\w\s]*\{)", "void", text)
    if (found := _DECLARATION.fullmatch(re.sub(r"^[\w\s]*(?=\{)", "", text))) is None:
        raise _Unknown
    levels = [
        [word for word in level.split() if word not in _IGNORED_WORDS]
        for level in (found["words"] + (found["stars"] or "")).split("*")
    ]
    strided, consts = "strided" in levels[0][:-1], ["const" in level for level in levels]
    if strided:
        levels[0].remove("strided")
    levels = [[word for word in level if word != "const"] for level in levels]
    kind = "" if found["body"] else _take_type(levels[0])
    if any(levels[:-1]) or len(levels[-1]) > 1:
        raise _Unknown
    extents, stars = re.findall(r"\[\s*(\d*)\s*\]", found["extents"]), len(levels) - 1
    if extents and depth == 0 and kind != "bytes":  # as in C, a parameter that looks like an array is a pointer
        extents, stars = [], stars + 1

    result: Parameter | None
    if found["body"]:
        result = _struct(_members(found["body"][1:-1], depth + 1, map_alignment))
        result = Parameter("bytes", result.size, result.alignment) if stars else result  # which has no one dtype
    elif kind == "bytes" and extents and not stars:
        result = Parameter("bytes", 1)
    else:
        result = None if stars and kind in ("void", "char") else _value_of(kind, map_alignment)
    for level in range(stars):
        result = _pointer_to(result)._replace(const=any(consts[: level + 1]), strided=strided)
    if result is None or (strided and not stars):
        raise _Unknown
    for extent in reversed(extents):
        result = _repeated(result, int(extent[:9] or 0))
    return result._replace(name="".join(levels[-1]))
