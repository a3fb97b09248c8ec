"""Whatever keeps another library's array follows that library's stream at each use, as a direct call does."""

import numpy as np
import pytest
from support import Method, filled, foreign

import accelrt
from accelrt import Plan, cublas, cuda, cudnn, cufile, safetensors

SHAPE = (4, 4)


class Theirs:
    """An array whose library may move to another stream, and enqueues where accelrt does not see it."""

    def __init__(self, kind):
        self.memory, self.stream = filled(SHAPE, 0), foreign.Stream()
        self.address = self.memory.ptr
        self.array = foreign.KINDS[kind](cuda.from_address(self.address, SHAPE, "float32"), self.stream)

    def fill(self, value):
        self.stream = self.array.current_stream = foreign.Stream()
        foreign.fill(self.stream.handle, self.address, 16, value)


class Torchs:
    def __init__(self, torch):
        self.torch, self.array = torch, torch.zeros(SHAPE).cuda()
        self.address = self.array.data_ptr()

    def fill(self, value):
        self.torch.cuda.set_stream(stream := self.torch.cuda.Stream())
        foreign.fill(stream.cuda_stream, self.address, 16, value)


@pytest.fixture(params=[*foreign.KINDS, pytest.param("torch", marks=pytest.mark.torch)])
def theirs(request):
    return Torchs(request.getfixturevalue("torch")) if request.param == "torch" else Theirs(request.param)


# Each keeps the array, and returns a function that reads its first element through what keeps it.


def by_numpy(array, stream, path):
    return cuda.view(array)[:2].T.numpy


def by_a_view_of_a_view(array, stream, path):
    return cuda.view(cuda.view(array)[0]).numpy


def by_its_address(array, stream, path):
    return cuda.from_address(cuda.view(array).ptr, 4, "float32", owner=array).numpy


def by_the_address_of_a_view(array, stream, path):
    view = cuda.view(array)
    return cuda.from_address(view.ptr, 4, "float32", owner=view).numpy


def by_the_queue(array, stream, path):
    page = cuda.view(array)[0]
    return lambda: cufile.default_queue().write([(path, page, 0)]).result() and np.fromfile(path, "float32")


def by_a_checkpoint(array, stream, path):
    tensors = {"x": cuda.view(array).T}
    return lambda: safetensors.save(tensors, path) or safetensors.load(path)["x"]


def by_a_copy(array, stream, path):
    view, out = cuda.view(array), cuda.empty(SHAPE)
    return lambda: cuda.copy_async(out, view, stream) or out.numpy()


def by_many_copies(array, stream, path):
    view, out = cuda.view(array), cuda.empty(SHAPE)
    return lambda: cuda.copy_many_async([(out[0], view[1]), (out[1], view[0])], stream) or out.numpy()


def by_an_export(array, stream, path):
    view, out = cuda.view(array), cuda.empty(SHAPE)
    return lambda: cuda.copy_async(out, Method(view), stream) or out.numpy()


def by_its_interface(array, stream, path):
    view = cuda.view(array)
    return lambda: cuda.to_device(foreign.Described(view)).numpy()


def by_a_weight(array, stream, path):
    layer, x = cublas.Blas(stream).linear(4, array), filled(4, 0.25)
    return lambda: layer.run(x, cuda.empty(4)).numpy()


def by_a_bias(array, stream, path):
    layer, x = cublas.Blas(stream).linear(4, np.zeros(SHAPE, "float32"), cuda.view(array)[0]), filled(4, 0)
    return lambda: layer.run(x, cuda.empty(4)).numpy()


def by_a_convolution(array, stream, path):
    x = filled((1, 4, 1, 1), 0.25)
    conv = cudnn.Dnn(stream).conv2d(x.shape, cuda.view(array).reshape(4, 4, 1, 1))
    return lambda: conv.run(x, cuda.empty(conv.out_shape)).numpy()


def captured_copy(array, stream):
    out = cuda.empty(SHAPE)
    with stream.capture() as graph:
        cuda.copy_async(out, array, stream)
    return graph, out


def by_a_graph(array, stream, path):
    graph, out = captured_copy(array, stream)
    return lambda: graph.launch(stream) or out.numpy()


def by_a_graph_of_a_view(array, stream, path):
    return by_a_graph(cuda.view(array), stream, path)


def by_a_plans_graph(array, stream, path):
    plan, (graph, out) = Plan(), captured_copy(array, stream)
    plan.launch(graph, stream)
    return lambda: plan.run() and out.numpy()


def by_a_plans_layer(array, stream, path):
    plan, out = Plan(), cuda.empty(4)
    plan.linear(cublas.Blas(stream).linear(4, array), filled(4, 0.25), out)
    return lambda: plan.run() and out.numpy()


def by_a_plans_blocking_step(array, stream, path):
    plan, out = Plan(), np.empty(SHAPE, "float32")
    plan.copy(out, cuda.view(array))
    return lambda: plan.run() and out


@pytest.mark.parametrize("keep", [value for name, value in list(globals().items()) if name.startswith("by_")])
def test_each_use_sees_the_other_librarys_latest_work(theirs, keep, stream, tmp_path):
    read = keep(theirs.array, stream, tmp_path / "file")
    for value in (1, 2):
        theirs.fill(value)
        assert read().flat[0] == value


def test_a_write_through_a_view_comes_after_the_other_librarys(theirs, stream, tmp_path):
    view = cuda.view(theirs.array)
    np.full(SHAPE, 3, "float32").tofile(tmp_path / "file")
    read = cufile.File(tmp_path / "file").read
    for value, write in enumerate([lambda: view.fill(1), lambda: view.fill_async(2, stream), lambda: read(view)], 1):
        theirs.fill(9)
        write()
        assert (view.numpy() == value).all()


def test_the_other_librarys_later_work_waits_for_work_on_a_view(stream):
    theirs = Theirs("dlpack and interface")
    view = cuda.view(theirs.array)
    foreign.lag(stream)
    view.fill_async(1, stream)
    foreign.fill(theirs.stream.handle, theirs.address, 16, 2)
    theirs.stream.synchronize()
    assert (view.numpy() == 2).all()


def test_a_view_outlives_the_closed_array_that_it_was_exported_from():
    view = cuda.view(Method(x := filled(4, 1)))
    x.close()
    assert (view.numpy() == 1).all()


def test_a_graph_of_arrays_on_too_many_streams_is_refused(stream):
    pool = filled((129, 4), 0)
    arrays = [foreign.ArrayWithInterface(row, foreign.Stream()) for row in pool]
    with stream.capture() as graph:
        for array in arrays:
            cuda.view(array).fill_async(1, stream)
    with pytest.raises(ValueError, match="more than 128 streams"):
        graph.launch(stream)


def test_float8_scales_are_followed(blas):
    if cuda.Device(0).compute_capability < (8, 9):
        pytest.skip("needs float8")
    theirs, ones = Theirs("interface"), np.ones((16, 16), accelrt._core.dtypes.to_numpy("float8_e4m3fn"))
    layer = blas.linear(ones.shape, ones, None, None, "float32", (cuda.view(theirs.array)[0, 1:2], 1))
    x = cuda.to_device(ones)
    theirs.fill(2)
    assert (layer.run(x, cuda.empty(ones.shape)).numpy() == 32).all()
