"""Read how to launch what Triton compiled, and what it assumes of its arguments. This imports nothing of Triton's."""

import math
import re
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from accelrt._core.dtypes import itemsize
from accelrt.cuda import _signature
from accelrt.cuda._signature import Parameter
from accelrt.cuda._tensor_map import layout_of, map_for_triton
from accelrt.errors import Unsupported

_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{"i1": "bool", "u1": "bool", "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "f32": "float32"},
    **{"fp64": "float64", "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2", "fp8e4b8": "float8_e4m3fnuz"},
    **{"fp8e5b16": "float8_e5m2fnuz", "fp8e4b15": "uint8"},
}
_DESCRIPTOR = re.compile(r"tensordesc(?:_im2col)?<(\w+)\[([\d, ]*)\](?:.*input_rank=(\d+))?(.*)>")
_HOST_TYPES = {8: 10, 9: 8, 10: 9}  # the compiler gives the device's numbers for a tensor map's types
_TFLOAT32 = 11


class Compiled(NamedTuple):
    code: bytes
    name: str
    signature: str
    parameters: list[Parameter]
    forms: list[list[int]]  # the parameters that a launch may pass by position, and leave nothing to fill in
    arrange: Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[Any, list[Any]]]  # for any other launch
    threads: int
    shared_memory: int
    cluster: int
    cooperative: bool
    programmatic: bool
    scratch_bytes: int  # for each block
    scratch_alignment: int


def read(compiled: Any) -> Compiled:
    if not (hasattr(compiled, "metadata") and hasattr(compiled, "asm")):
        raise TypeError(
            "compiled must be one kernel from triton.compile, or from a JIT function's warmup or launch, "
            f"not {type(compiled).__name__}"
        )
    facts, source = compiled.metadata, compiled.src
    if facts.target.backend != "cuda":
        raise ValueError(f"the kernel was compiled for {facts.target.backend}, not for cuda")
    if not hasattr(source, "fn"):
        raise Unsupported("the kernel was compiled from a file of IR, which does not say what it assumes")
    if getattr(facts, "profile_scratch_size", 0) or "gsan" in getattr(facts, "instrumentation_mode", ""):
        raise Unsupported("the kernel is instrumented for a profiler or a sanitizer, which needs Triton's own launcher")
    maps = list(getattr(facts, "tensordesc_meta", None) or [])
    names = source.fn.arg_names
    parameters = [
        _parameter(source.signature.get(name), (index,), source, maps)._replace(name=name)
        for index, name in enumerate(names)
    ]
    _signature.check_limits(parameters)
    defaults = {each.name: each.default for each in source.fn.params if each.has_default and not each.is_constexpr}
    fallbacks = {each.name: each.value for each in parameters if each.kind == "constant"} | defaults
    variable = [index for index, each in enumerate(source.fn.params) if not each.is_constexpr]
    return Compiled(
        compiled.asm["cubin"],
        facts.name,
        ", ".join(f"{each.name}={each.value!r}" if each.kind == "constant" else each.name for each in parameters),
        parameters,
        _forms(names, fallbacks, defaults, variable),
        partial(_arrange, facts, names, fallbacks),
        facts.num_warps * facts.target.warp_size,
        facts.shared,
        facts.num_ctas,
        facts.launch_cooperative_grid,
        facts.launch_pdl,
        facts.global_scratch_size,
        facts.global_scratch_align,
    )


def _forms(names: list[str], fallbacks: dict[str, Any], defaults: dict[str, Any], variable: list[int]) -> Any:
    """Arguments mean what they would in Python. Only if they are too few for that are they those not constexpr."""
    enough = [count for count in range(len(names) + 1) if fallbacks.keys() >= set(names[count:])]
    forms = [list(range(count)) for count in enough if defaults.keys().isdisjoint(names[count:])]
    return forms if len(variable) in enough else [*forms, variable]


def _arrange(
    facts: Any, names: list[str], fallbacks: dict[str, Any], grid: Any, given: tuple[Any, ...], by_name: dict[str, Any]
) -> tuple[Any, list[Any]]:
    """The grid and all the arguments in order, from a call as Triton's own launcher takes it."""
    if len(given) > len(names):
        raise TypeError(f"{facts.name} takes {len(names)} arguments ({', '.join(names)}), not {len(given)}")
    values = fallbacks | dict(zip(names, given, strict=False))
    for name, value in by_name.items():
        if name in names[: len(given)]:
            raise TypeError(f"{facts.name} is given {name} twice")
        if name in names:
            values[name] = value
        elif name not in facts._fields:
            raise TypeError(f"{facts.name} has no argument {name}")
        elif value != getattr(facts, name):
            raise ValueError(f"{name} is {value!r}, but Triton compiled the kernel for {getattr(facts, name)!r}")
    if missing := [name for name in names if name not in values]:
        raise TypeError(f"{facts.name} takes the arguments {', '.join(names)}, but is not given {', '.join(missing)}")
    return grid(values) if callable(grid) else grid, [values[name] for name in names]


def _dtype(name: str) -> str:
    if name not in _DTYPES:
        raise Unsupported(f"the kernel has an argument of Triton's type {name}, which accelrt does not know")
    return _DTYPES[name]


def _pointer(dtype: str, multiple: int, const: bool = False) -> Parameter:
    plain = _signature.pointer((dtype,), max(multiple, itemsize(dtype)))
    return plain._replace(const=const, strided=True, of_triton=True)


def _parameter(kind: Any, path: tuple[int, ...], source: Any, maps: list[Any]) -> Parameter:
    if path in source.constants:
        return Parameter("constant", value=_plain(source.constants[path]), of_triton=True)
    if isinstance(kind, tuple):
        members = tuple(_parameter(each, (*path, index), source, maps) for index, each in enumerate(kind))
        return Parameter("spread", members=members)
    if descriptor := _DESCRIPTOR.fullmatch(str(kind)):
        return _descriptor(descriptor, maps.pop(0) if maps else None)
    multiple = 1
    for attribute, value in source.attrs.get(path, ()):
        if attribute != "tt.divisibility" or value & (value - 1):
            raise Unsupported(f"the kernel assumes {attribute} = {value} of an argument, which accelrt cannot check")
        multiple = max(multiple, value)
    if str(kind).startswith("*"):
        return _pointer(_dtype(kind[1:].removeprefix("k")), multiple, kind.startswith("*k"))
    return _signature.number(_dtype(str(kind)))._replace(multiple=multiple, of_triton=True)


def _plain(value: Any) -> Any:
    if type(value).__name__ == "constexpr":
        return _plain(value.value)
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def is_constant(value: Any, constant: Any) -> bool:
    """Whether the value is the one that the kernel was compiled with."""
    value = _plain(value)
    if isinstance(constant, tuple):
        return isinstance(value, tuple) and len(value) == len(constant) and all(map(is_constant, value, constant))
    if constant is None or value is None or len(getattr(value, "shape", ())):
        return value is constant
    return bool(value == constant) or all(isinstance(each, float) and math.isnan(each) for each in (value, constant))


def _descriptor(found: re.Match[str], tiling: Any) -> Parameter:
    """With no `tiling`, as before compute capability 9.0, the kernel is given a pointer in place of a tensor map."""
    dtype, block = _dtype(found[1]), [int(extent) for extent in found[2].split(",")]
    rank = int(found[3] or len(block))
    wide, narrow, flag = (_signature.number(name) for name in ("int64", "int32", "bool"))
    head = [_signature.tensor_map()] if tiling else [_pointer(dtype, 16), *[wide] * 2 * rank, flag, flag]
    layout = found[4].removeprefix(",")
    expand = partial(_expand, dtype=dtype, block=block, rank=rank, layout=layout, tiling=tiling)
    return Parameter("spread", members=(*head, *[narrow] * rank, *[wide] * rank), expand=expand)


def _expand(given: Any, label: str, *, dtype: str, block: list[int], rank: int, layout: str, tiling: Any) -> Any:
    """A plain array stands for the descriptor of all of it."""
    is_descriptor = hasattr(given, "block_shape")
    actual, shape, strides = layout_of(given.base if is_descriptor else given, label)
    if not is_descriptor:
        if tiling and tiling.get("is_im2col"):
            raise TypeError(f"{label} must be a descriptor for im2col, not {type(given).__name__}")
        given = SimpleNamespace(base=given, shape=shape, strides=strides, block_shape=block, padding="zero")
    if (actual, list(given.block_shape), len(given.shape)) != (dtype, block, rank):
        raise ValueError(
            f"{label} has {len(given.shape)} dimensions and blocks of {actual}{list(given.block_shape)}, "
            f"but Triton compiled the kernel for {rank} and {dtype}{block}"
        )
    if layout and repr(getattr(given, "layout", layout)).strip("'") != layout:
        raise ValueError(f"{label} has the layout {given.layout}, but Triton compiled the kernel for {layout}")
    rounds, extents = getattr(given, "round_f32_to_tf32", False), (*given.shape, *given.strides)
    if given.strides[-1] != 1 or any(stride * itemsize(dtype) % 16 for stride in given.strides[:-1]):
        raise ValueError(f"{label} must have a contiguous last axis, and other strides that are multiples of 16 bytes")
    if not tiling:
        return given.base, *extents, given.padding == "nan", rounds, *extents
    mapped_shape = [*given.shape[:-1], given.shape[-1] * (2 if tiling["fp4_padded"] else 1)]
    kind = _TFLOAT32 if rounds else _HOST_TYPES.get(tiling["elem_type"], tiling["elem_type"])
    box, is_im2col = tiling["block_size"], tiling.get("is_im2col", False)
    return map_for_triton(
        given, kind, tiling["elem_size"], mapped_shape, box, tiling["swizzle"], is_im2col, label
    ), *extents
