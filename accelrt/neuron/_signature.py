"""A model's tensors as the runtime numbers them, and the check of a caller's tensors against them."""

from collections.abc import Mapping

from accelrt._core.tensor_info import TensorInfo, reconcile
from accelrt.errors import FormatError

Side = dict[str, TensorInfo]

# Runtime 2.30 renumbered nrt_dtype_t.
DTYPES_BEFORE_2_30 = (
    *("unknown", "float32", "float16", "bfloat16", "int8", "uint8"),
    *("int16", "uint16", "int32", "uint32", "int64", "uint64"),
)
DTYPES_FROM_2_30 = (
    *("unknown", "uint64", "int8", "uint8", "int16", "uint16", "bfloat16", "float16", "int32", "uint32"),
    *("float32", "float32", "int64", "float8_e3m4", "float8_e4m3", "float8_e5m2"),
)


def dtype_names(version: tuple[int, ...]) -> tuple[str, ...]:
    return DTYPES_FROM_2_30 if version >= (2, 30) else DTYPES_BEFORE_2_30


def describe(name: str, shape: tuple[int, ...], dtype: int, nbytes: int, version: tuple[int, ...]) -> TensorInfo:
    names = dtype_names(version)
    return reconcile(name, shape, names[dtype] if 0 <= dtype < len(names) else f"dtype {dtype}", nbytes)


def _is_doubtful(info: TensorInfo) -> bool:
    return info.note is not None or info.dtype_name == "int8"


def _better(reported: TensorInfo, written: TensorInfo | None) -> TensorInfo:
    if written is None or written.note or written.nbytes != reported.nbytes:
        return reported
    return (
        written if reported.note or (_is_doubtful(reported) and written.dtype_name.startswith("float8")) else reported
    )


def corrected(inputs: Side, outputs: Side, code: bytes) -> tuple[Side, Side]:
    """The runtime may report fp8 as int8, or no dtype. Only then is the NEFF unpacked, which can take seconds."""
    if not any(map(_is_doubtful, (*inputs.values(), *outputs.values()))):
        return inputs, outputs
    from accelrt import neff

    try:
        written = neff.inspect(code)
    except FormatError:  # the runtime has loaded it, so its report stands
        return inputs, outputs
    return (
        {name: _better(info, written.inputs.get(name)) for name, info in inputs.items()},
        {name: _better(info, written.outputs.get(name)) for name, info in outputs.items()},
    )


def fits(dtype: str, shape: tuple[int, ...], nbytes: int, expected: TensorInfo, reported: TensorInfo) -> bool:
    """What the runtime reports will do as well; and where it reports no dtype, anything of the right size."""
    if reported.note:
        return nbytes == reported.nbytes
    return (dtype, shape) in ((expected.dtype_name, expected.shape), (reported.dtype_name, reported.shape))


def expectation(side: str, expected: Mapping[str, TensorInfo]) -> str:
    listed = "; ".join(f"{info} ({info.note})" if info.note else str(info) for info in expected.values())
    return f"The model's {side} are {listed or 'none'}"


def check_names(given: Mapping[str, object], expected: Mapping[str, TensorInfo], side: str, complete: bool) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{side} must be a dict by name, not {type(given).__name__}. {expectation(side, expected)}")
    unknown = [name for name in given if name not in expected]
    missing = [name for name in expected if name not in given] if complete else []
    if unknown or missing:
        faults = [f"{what} {names}" for what, names in (("has unknown", unknown), ("lacks", missing)) if names]
        raise ValueError(f"{side} {' and '.join(faults)}. {expectation(side, expected)}")


def mismatch(name: str, dtype: str, shape: tuple[int, ...], expected: Mapping[str, TensorInfo], side: str) -> Exception:
    error_type = TypeError if dtype != expected[name].dtype_name else ValueError
    return error_type(f"{side}[{name!r}] is {dtype} {shape}. {expectation(side, expected)}")
