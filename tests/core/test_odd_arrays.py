"""Arrays whose memory is not plainly their values, is not ours to change, or moves."""

import ctypes
import warnings

import ml_dtypes
import numpy as np
import pytest
from support import Interface, filled, run_python

from accelrt import Plan, cuda, cudnn, cufile


def every_way_in(array, path):
    with cufile.File(path, "r+") as file:
        yield lambda: file.read(array)
        yield lambda: file.write(array)
        yield lambda: file.read_many([(array, 0)])
        yield lambda: Plan().read(file, array)
        yield lambda: cuda.to_device(array)
        yield lambda: cuda.copy_async(cuda.empty(1), array, cuda.Stream())


TARGET = (ctypes.c_float * 4)()
POINTERS = {
    "void": lambda: ctypes.c_void_p(ctypes.addressof(TARGET)),
    "typed": lambda: ctypes.cast(TARGET, ctypes.POINTER(ctypes.c_float)),
    "to an array": lambda: ctypes.pointer(TARGET),
    "text": lambda: ctypes.c_char_p(b"text"),
    "wide text": lambda: ctypes.c_wchar_p("text"),
    "function": lambda: ctypes.CFUNCTYPE(None)(print),
    "viewed": lambda: memoryview(ctypes.c_void_p(ctypes.addressof(TARGET))),
}


@pytest.mark.parametrize("kind", POINTERS)
def test_a_pointer_is_not_its_memory(kind, path):
    pointer = POINTERS[kind]()
    before = bytes(pointer)
    for use in every_way_in(pointer, path):
        with pytest.raises(TypeError, match="is a pointer"):
            use()
    assert bytes(pointer) == before


def test_ctypes_values_and_tables_of_addresses_are_plain(path, data):
    number, table = ctypes.c_uint64(), (ctypes.c_void_p * 2)(16, 32)
    with cufile.File(path, "r+") as file:
        assert file.read(number) == 8 and number.value == data[:8].view("uint64")[0]
        assert file.write(table) == 16
    assert np.fromfile(path, "uint64", 2).tolist() == [16, 32]


def test_masked_elements_are_refused(path):
    for use in every_way_in(np.ma.array([1.0, 2.0], mask=[True, False]), path):
        with pytest.raises(ValueError, match="masked"):
            use()
    assert cuda.to_device(np.ma.array([1.0, 2.0])).numpy().tolist() == [1, 2]


def test_an_immutable_array_is_not_written_by_way_of_old_dlpack():
    class Immutable(Interface):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__(stream=stream)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    x = filled(4, 1)
    with pytest.raises(ValueError, match="read-only"):
        cuda.copy(Immutable(x, data=(x.ptr, True)), np.zeros(4, "float32"))


def freed(torch):
    tensor = torch.ones(1 << 16)
    part = tensor[1 << 15 :]
    tensor.untyped_storage().resize_(0)
    return part


def wrapper(torch):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **options):
            raise NotImplementedError

    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,), strides=(1,), storage_offset=1 << 12)


def fake(torch):
    with torch._subclasses.FakeTensorMode():
        return torch.ones(8)[4:]


ODD_TENSORS = {
    "conjugate": ("resolve_conj", lambda torch: torch.tensor([1 + 2j, 3j]).conj()),
    "its imaginary part": ("resolve_neg", lambda torch: torch.tensor([1 + 2j]).conj().imag),
    "its strided imaginary part": ("resolve_neg", lambda torch: torch.tensor([1 + 2j, 3j]).conj().imag),
    "conjugate on a device": ("resolve_conj", lambda torch: torch.tensor([1 + 2j]).cuda().conj()),
    "sparse": ("to_dense", lambda torch: torch.eye(2).to_sparse()),
    "quantized": ("dequantize", lambda torch: torch.quantize_per_tensor(torch.ones(4), 0.5, 0, torch.qint8)),
    "nested": ("nested", lambda torch: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])),
    "meta": ("meta device", lambda torch: torch.empty(4, device="meta")),
    "zeros with no memory": ("no storage", lambda torch: torch._efficientzerotensor(4)),
    "freed": ("no storage", freed),
    "wrapper": ("no storage", wrapper),
    "fake": ("no storage", fake),
}


@pytest.mark.parametrize("kind", ODD_TENSORS)
def test_a_tensor_that_is_not_plain_memory_is_refused_by_name(kind, torch, path, data):
    cause, make = ODD_TENSORS[kind]
    with warnings.catch_warnings(action="ignore"):
        for use in every_way_in(make(torch), path):
            with pytest.raises(ValueError, match=cause):
                use()
    assert path.read_bytes() == data.tobytes()


@pytest.mark.torch
def test_a_dtensor_is_refused_and_its_shard_is_taken(tmp_path):
    code = """
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        torch.distributed.init_process_group("gloo", "file://" + sys.argv[1], world_size=1, rank=0)
        tensor = distribute_tensor(torch.arange(4096.0).reshape(64, 64), init_device_mesh("cpu", (1,)), [Shard(0)])
        for array in (tensor, tensor[32:], torch.nn.Parameter(tensor)):
            with pytest.raises(ValueError, match="DTensor.*to_local"):
                cuda.to_device(array)
        print(cuda.to_device(tensor.to_local()).numpy()[1, 0])
    """
    assert run_python(code, tmp_path / "store", torch=True, env={"GLOO_SOCKET_IFNAME": "lo"}).stdout == "64.0\n"


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float32", "bool", "complex64"])
def test_a_strided_host_tensor_is_copied(dtype, torch):
    whole = (torch.arange(120) % 7).reshape(2, 3, 4, 5).float().to(getattr(torch, dtype))
    tensors = [whole[0, 0].T, whole.contiguous(memory_format=torch.channels_last), whole[:, :1].expand(2, 6, 4, 5)]
    if whole.is_floating_point():
        tensors += [torch.nn.Parameter(whole[0, 0]).T, torch.nn.Parameter(whole)[..., ::2]]
    for tensor in tensors:
        x = cuda.to_device(tensor)
        assert (x.shape, x.dtype.name) == (tensor.shape, dtype)
        assert x.numpy().tobytes() == tensor.detach().contiguous().view(torch.uint8).numpy().tobytes()


def test_a_channels_last_parameter_is_a_weight(torch, stream):
    module = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = torch.randn(1, 3, 5, 5)
    conv = cudnn.Dnn(stream).conv2d(x.shape, module.weight, module.bias)
    out = conv.run(cuda.to_device(x), cuda.empty(conv.out_shape))
    np.testing.assert_allclose(out.numpy(), module(x).detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::-1, ::2], lambda x: np.broadcast_to(x[0], (2, 4))])
def test_a_strided_numpy_array_of_any_dtype_is_copied(view):
    host = view(np.arange(12).reshape(3, 4).astype(ml_dtypes.bfloat16))
    np.testing.assert_array_equal(cuda.to_device(host).numpy(), host, strict=True)


def plans_over(array, path):
    file, stream, x = cufile.File(path, "r+"), cuda.Stream(), cuda.empty(array.nbytes, "uint8")
    for add in (
        lambda plan: plan.read(file, array),
        lambda plan: plan.write(file, array),
        lambda plan: plan.copy(array, x),
        lambda plan: plan.copy(x, array, stream),
    ):
        add(plan := Plan())
        assert plan.run() == 1
        stream.synchronize()
        yield plan


@pytest.mark.parametrize("given", ["itself", "a view", "a memoryview"])
@pytest.mark.parametrize("size", [0, 1 << 10, 1 << 22])
def test_a_plan_notices_a_resized_numpy_array(given, size, path):
    array = np.zeros(1 << 14, "uint8")
    plans = list(plans_over({"itself": array, "a view": array[8:], "a memoryview": memoryview(array)}[given], path))
    array.resize(size, refcheck=False)
    for plan in plans:
        with pytest.raises(ValueError, match=r"step 0 .* resized or moved"):
            plan.run()


MOVES = {
    "resize_": lambda tensor: tensor.resize_(1 << 22),
    "shrink": lambda tensor: tensor.resize_(1),
    "set_": lambda tensor: tensor.set_(tensor.clone()),
    "data": lambda tensor: setattr(tensor, "data", tensor.clone()),
    "free": lambda tensor: tensor.untyped_storage().resize_(0),
}


@pytest.mark.parametrize("move", [*MOVES, "share_memory_"])
def test_a_plan_notices_a_moved_tensor(move, torch, path):
    tensor = torch.zeros(1 << 12)
    plans = list(plans_over(tensor, path))
    MOVES.get(move, torch.Tensor.share_memory_)(tensor)
    for plan in plans:
        with pytest.raises(ValueError, match="resized or moved"):
            plan.run()


@pytest.mark.parametrize("move", MOVES)
def test_whatever_keeps_a_tensors_address_notices_its_move(move, torch, stream):
    tensor, x, out, plan = torch.ones(1, 1, 2, 2).cuda(), filled((1, 1, 2, 2), 1), cuda.empty((1, 1, 2, 2)), Plan()
    view, conv = cuda.view(tensor), cudnn.Dnn(stream).conv2d(x.shape, tensor)
    with stream.capture() as graph:
        cuda.copy_async(out, tensor, stream)
    plan.launch(graph, stream)
    MOVES[move](tensor)
    for use in (view.numpy, lambda: graph.launch(stream), plan.run, lambda: conv.run(x, cuda.empty(conv.out_shape))):
        with pytest.raises(ValueError, match="resized or moved"):
            use()
    assert "on device 0" in repr(view)


class Frozen(bytes):
    """As JAX's arrays on the host: its buffer is read-only, and its old kind of DLPack capsule cannot say so."""

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        address = np.frombuffer(self, "uint8").ctypes.data
        return np.ctypeslib.as_array((ctypes.c_uint8 * len(self)).from_address(address)).__dlpack__()


class FrozenWithNoBuffer:
    """As JAX's bfloat16 arrays, for which only the library's name tells."""

    __module__ = "jaxlib._jax"

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = lambda **_: array.__dlpack__(), array.__dlpack_device__


@pytest.mark.parametrize("kind", ["buffer", "host", "device"])
def test_an_immutable_array_is_read_and_never_written(path, kind):
    zeros = np.zeros(4, "uint8")
    array = (
        Frozen(zeros) if kind == "buffer" else FrozenWithNoBuffer(zeros if kind == "host" else cuda.to_device(zeros))
    )
    with pytest.raises(ValueError, match="read-only"):
        cufile.File(path).read(array)
    assert not cuda.to_device(array).numpy().any()
