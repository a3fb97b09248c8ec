"""What a caller hands in as a description is checked before it is believed."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import AXPY_PTX
from support.dlpack_producer import Exchanged, Producer

from accelrt import cuda

REFUSALS = (OverflowError, TypeError, ValueError)
NUMBERS = st.integers(-2, 9) | st.sampled_from([2**31, 2**62, 2**63 - 1, -(2**63)])
ANYTHING = st.one_of(
    NUMBERS, st.just(2**70), st.none(), st.text(max_size=3), st.floats(), st.lists(NUMBERS, max_size=3).map(tuple)
)


VALUES = np.array([[1, 2], [3, 5]], "float32")


def use_everywhere(producer, blas, described):
    """Each use is refused by name, or gives what NumPy makes of `described()`, which has keywords for an ndarray.

    The simulator fails the test if a wild address gets through.
    """
    out = cuda.empty((2, 2))
    for use, compute in [
        (lambda: cuda.to_device(producer), lambda x: x),
        (lambda: blas.gemm(producer, producer, out), lambda x: x.astype("float32") @ x.astype("float32")),
    ]:
        try:
            found = use()
        except REFUSALS as error:
            assert str(error)
            continue
        if not found.size:
            assert found.shape == tuple(described()["shape"])
            continue
        expected = compute(np.ndarray(buffer=VALUES, **described()))
        assert found.shape == expected.shape and found.numpy().tobytes() == expected.tobytes()


@pytest.mark.simulator
@settings(max_examples=600)
@given(
    changes=st.dictionaries(
        st.sampled_from(["shape", "strides", "typestr", "mask", "data", "version"]), ANYTHING, max_size=2
    ),
    typestr=st.sampled_from(
        ["<f4", "<f4", "<f8", "|u1", ">f4", "<f0", "<O8", "<f" + "9" * 30, "<f-4", "|V4", "<", "\0\0001"]
    ),
    lost=st.sampled_from([None, None, None, "data", "shape", "typestr"]),
    shift=st.sampled_from([0, 0, 0, 1, 4, 1 << 20]),
)
def test_cuda_array_interfaces(blas, changes, typestr, lost, shift):
    x = cuda.to_device(VALUES)
    interface = {"version": 3, "shape": (2, 2), "typestr": typestr, "data": (x.ptr + shift, False)} | changes
    interface.pop(lost, None)

    def described():
        layout = {"shape": interface["shape"], "strides": interface.get("strides")}
        return {"dtype": interface["typestr"], "offset": interface["data"][0] - x.ptr, **layout}

    use_everywhere(SimpleNamespace(__cuda_array_interface__=interface), blas, described)


@pytest.mark.simulator
@pytest.mark.parametrize("kind", [Producer, Exchanged])
@settings(max_examples=300)
@given(
    fields=st.fixed_dictionaries(
        {},
        optional={
            **{"major": st.integers(0, 2), "ndim": st.sampled_from([-1, 0, 33, 2**31 - 1]), "data": st.none()},
            **{"device_type": st.sampled_from([0, 4, 10, -1]), "device_id": st.sampled_from([-1, 2, 999])},
            **{"code": st.integers(0, 255), "bits": st.sampled_from([0, 1, 4, 8, 16]), "lanes": st.integers(0, 1)},
        },
    ),
    # Nothing can tell how long a DLPack tensor's memory really is, so these are all impossible or within it.
    shape=st.sampled_from([(2, 2), (2, 2), None, (-1, 2), (2**62, 2**62), (0, 2**62), (2, 2**63 - 1)]),
    strides=st.sampled_from([None, (2, 1), (1, 2), (0, 0), (-2, 1), (2**62, 1), (1, -(2**63))]),
)
def test_dlpack_tensors(blas, kind, fields, shape, strides):
    x, size, ndim = cuda.to_device(VALUES), fields.get("bits", 32) // 8, fields.get("ndim", 2)

    def described():
        in_bytes = strides and [size * stride for stride in strides[:ndim]]
        floats = {(2, 4): "float32", (2, 2): "float16", (4, 2): ml_dtypes.bfloat16}
        dtype = floats.get((fields.get("code", 2), size), f"V{size}")
        return {"dtype": dtype, "shape": (shape or ())[:ndim], "strides": in_bytes or None}

    use_everywhere(kind(x.ptr, shape, strides, **{"ndim": 2} | fields), blas, described)


def test_things_that_are_not_capsules():
    for wrong in (None, b"dltensor", Exchanged.__dlpack_c_exchange_api__):
        producer = SimpleNamespace(__dlpack__=lambda wrong=wrong, **_: wrong, __dlpack_device__=lambda: (2, 0))
        with pytest.raises(TypeError, match="capsule"):
            cuda.view(producer)


WORDS = st.sampled_from(
    ["float32", "const", "*", ",", " ", "void", "int64", "unsigned", "__restrict__", "\0", "\n", "[]", "("]
)


@settings(max_examples=300)
@given(st.lists(WORDS, max_size=14).map("".join) | st.text(max_size=20))
def test_kernel_signatures(signature):
    try:
        assert cuda.Kernel(AXPY_PTX, "axpy", signature).signature.count(",") == 3
    except (TypeError, ValueError) as error:
        assert str(error).startswith("signature ")


@pytest.mark.parametrize(
    "signature",
    ["int8," * 256 + "int8", "int8*," * 120 + "int8*", "bytes[32000], bytes[1000]", " " * 10**7],
    ids=["types", "pointers", "bytes", "characters"],
)
def test_the_limits_of_a_signature(signature):
    with pytest.raises(ValueError, match="past the limit"):
        cuda.Kernel(AXPY_PTX, "axpy", signature)
