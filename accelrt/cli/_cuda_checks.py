"""What `accelrt check` does on a GPU."""

import errno
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import accelrt
from accelrt import cublas, cuda, cudnn, cufile, nvrtc
from accelrt.cli import _check_kernel

_TRANSFER_BYTES = (5 << 20) + 3  # enough to be shared among threads, and not a whole number of anything
_ELEMENTS = 100_003
_BLOCK = 256
# The largest error, as a part of the largest value. float32's is too small for a product that used TF32.
_TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "TF32": 5e-3, "float16": 5e-3, "bfloat16": 3e-2}
_CONVOLUTION_TOLERANCE = 1e-4  # cuDNN may choose a Winograd or an FFT algorithm
_GELU_TOLERANCE = 1e-3  # a device's tanh may be a fast approximation

_random = np.random.default_rng(0)


def open_device(simulator: bool, ordinal: int) -> dict[str, Any]:
    if simulator:
        from accelrt import testing

        testing.start().register_kernel(_check_kernel.NAME, _check_kernel.SIGNATURE, _check_kernel.on_the_host)
    try:
        if not cuda.device_count():
            raise accelrt.Unsupported("the driver lists no device")
    except accelrt.Error as error:
        reason = "the CUDA driver cannot be loaded" if isinstance(error, accelrt.LibraryUnavailable) else error
        advice = "`accelrt doctor` says more, and --simulator runs the checks without one"
        raise accelrt.Unsupported(f"there is no GPU to check: {reason}. {advice}") from None
    device, driver = cuda.Device(ordinal), accelrt.load("cuda")
    facts = {fact: getattr(device, fact) for fact in ("ordinal", "name", "uuid", "compute_capability")}
    return facts | {"driver": driver.version, "simulated": driver.simulated}


def _equal(what: str, found: NDArray[Any], expected: NDArray[Any]) -> str:
    if (wrong := np.flatnonzero(found != expected)).size:
        raise AssertionError(f"wrong result {what}: {wrong.size} of {expected.size} values differ, from {wrong[0]} on")
    return "equal to NumPy"


def _close(found: NDArray[Any], expected: NDArray[Any], tolerance: float) -> str:
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise AssertionError(f"wrong result: it differs from NumPy by {error:.1e}, and {tolerance:.0e} is allowed")
    return f"within {error:.0e} of NumPy"


def _noise() -> NDArray[Any]:
    return _random.integers(256, size=_TRANSFER_BYTES, dtype="uint8")


def _whole_numbers() -> NDArray[Any]:
    """Small enough for sums and products to be exact."""
    return _random.integers(-1000, 1000, _ELEMENTS).astype("float32")


def _copies(device: int) -> str:
    data = _noise()
    first, second = cuda.to_device(data, device), cuda.empty(data.shape, "uint8", device)
    _equal("from the host and back", first.numpy(), data)
    cuda.copy(second, first)
    return _equal("within the device", second.numpy(), data)


def _pinned_copies(device: int) -> str:
    data, stream = _noise(), cuda.Stream(device)
    source, target = (cuda.empty_pinned(data.shape, "uint8", device) for _ in range(2))
    np.asarray(source)[:], np.asarray(target)[:] = data, 0
    on_device = cuda.empty(data.shape, "uint8", device)
    cuda.copy_async(on_device, source, stream)
    cuda.copy_async(target, on_device, stream)
    stream.synchronize()
    return _equal("through pinned memory", np.asarray(target), data)


def _fills(device: int) -> str:
    stream = cuda.Stream(device)
    for dtype in ("uint8", "int16", "float32", "float64"):
        array, expected = cuda.empty(_ELEMENTS, dtype, device), np.full(_ELEMENTS, 7, dtype)
        array.fill(7)
        array[1:-1].fill_async(101, stream)
        expected[1:-1] = 101
        detail = _equal(f"in {dtype}", array.numpy(stream=stream), expected)
    return detail


def _two_streams(device: int) -> str:
    first, second = cuda.Stream(device), cuda.Stream(device)
    array, copy = (cuda.to_device(np.zeros(1 << 22, "int32"), device) for _ in range(2))
    for value in range(1, 33):  # so much that the second stream would overtake it, if it did not wait
        array.fill_async(value, first)
    second.wait(first.record())
    cuda.copy_async(copy, array, second)
    return _equal("on the second stream", copy.numpy(stream=second), np.full(copy.shape, value))


def _file(device: int, folder: Path, route: str, direct: bool) -> str:
    data, path = _noise(), folder / f"{route}-{direct}.bin"
    data.tofile(path)
    if route == "cufile":
        try:
            cufile.File(path, backend="cufile", device=device).close()
        except (accelrt.CufileError, accelrt.LibraryUnavailable) as error:
            raise accelrt.Unsupported(str(error)) from None
    try:
        file = cufile.File(path, "r+", route, device, direct=direct)
    except OSError as error:
        if direct and error.errno == errno.EINVAL:
            raise accelrt.Unsupported("the folder's file system refuses O_DIRECT") from None
        raise
    with file:
        array, pages = cuda.empty(len(data) - 1, "uint8", device), cuda.empty((16, 4096), "uint8", device)
        file.read(array, 1)
        _equal("of a read", array.numpy(), data[1:])
        file.read_many([(pages[page], 4096 * (15 - page)) for page in range(16)])
        _equal("of many reads", pages.numpy(), data[: pages.nbytes].reshape(16, -1)[::-1])
        file.write(array, len(data))
    return _equal("of a write", np.fromfile(path, "uint8"), np.concatenate([data, data[1:]]))


def _stored(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """NumPy has no bfloat16 of its own, so that is kept as the upper halves of float32s."""
    if dtype != "bfloat16":
        return values.astype(dtype)
    return np.asarray(values.astype("float32").view("uint32") >> 16, "uint16")


def _widened(stored: NDArray[Any]) -> NDArray[Any]:
    if stored.dtype == "uint16":
        stored = (stored.astype("uint32") << 16).view("float32")
    return stored.astype("float64")


def _product(device: int, dtype: str, math: cublas.Math) -> str:
    if dtype == "bfloat16" and cuda.Device(device).compute_capability < (8, 0):
        raise accelrt.Unsupported("bfloat16 needs compute capability 8.0")
    blas = cublas.Blas(cuda.Stream(device))
    a, b, c = (_stored(_random.standard_normal(shape), dtype) for shape in ((96, 256), (80, 256), (96, 80)))
    operands = [cuda.to_device(matrix, device).view(dtype) for matrix in (a, b, c)]
    out = blas.gemm(operands[0], operands[1], operands[2], alpha=0.5, beta=2, transpose_b=True, math=math)
    expected = 0.5 * _widened(a) @ _widened(b).T + 2 * _widened(c)
    tolerance = _TOLERANCES["TF32" if (dtype, math) == ("float32", cublas.Math.TF32) else dtype]
    return _close(_widened(out.view(c.dtype).numpy()), expected, tolerance)


def _views(device: int) -> str:
    stream, values = cuda.Stream(device), _whole_numbers()[: 6 * 40 * 33].reshape(6, 40, 33)
    x = cuda.empty(values.shape, values.dtype, device, stream=stream)
    cuda.copy_many_async([(x[row], values[5 - row]) for row in range(6)], stream)
    expected = values[::-1].copy()
    cuda.copy_async(x[:, :8, 1:9], x[:, 8:16, 20:28].transpose(0, 2, 1), stream)
    x[1:, 30:, ::2].fill_async(7, stream)
    expected[:, :8, 1:9], expected[1:, 30:, ::2] = expected[:, 8:16, 20:28].transpose(0, 2, 1), 7
    return _equal("of the views", x.T.numpy(), expected.T)


def _linear(device: int) -> str:
    x, weight, bias, residual = (
        _random.standard_normal(shape, "float32") / 4 for shape in ((5, 96), (80, 96), 80, (5, 80))
    )
    layer = cublas.Blas(cuda.Stream(device)).linear(x.shape, weight, bias, "gelu")
    out = cuda.to_device(residual, device)
    layer.run(cuda.to_device(x, device), out, out)
    summed = _widened(x) @ _widened(weight).T + bias + residual
    expected = summed / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (summed + 0.044715 * summed**3)))
    return _close(out.numpy(), expected, _GELU_TOLERANCE)


def _axpy(device: int, code: str | bytes, replays: int | None = None) -> str:
    """Launch the kernel once, or replay a graph of it."""
    kernel, stream = cuda.Kernel(code, _check_kernel.NAME, _check_kernel.SIGNATURE, device), cuda.Stream(device)
    x, y = _whole_numbers(), _whole_numbers()
    device_x, device_y = cuda.to_device(x, device), cuda.to_device(y, device)
    launch = partial(kernel.launch, stream, -(-_ELEMENTS // _BLOCK), _BLOCK, 3.0, device_x, device_y, _ELEMENTS)
    if replays is None:
        launch()
        return _equal("of the kernel", device_y.numpy(), y + 3 * x)
    with stream.capture() as graph:
        launch()
    for _ in range(replays):
        graph.launch(stream)
    return _equal("of the graph", device_y.numpy(), y + replays * 3 * x)


def _compiled_kernel(device: int) -> str:
    major, minor = cuda.Device(device).compute_capability
    if 10 * major + minor not in nvrtc.supported_archs():
        raise accelrt.Unsupported(f"this NVRTC does not compile for compute capability {major}.{minor}")
    return _axpy(device, nvrtc.compile(_check_kernel.SOURCE, arch=(major, minor)).cubin)


def _convolution(device: int) -> str:
    x, weight, bias = (_random.standard_normal(shape, "float32") for shape in ((2, 8, 17, 19), (16, 8, 3, 3), 16))
    convolution = cudnn.Dnn(cuda.Stream(device)).conv2d(x.shape, weight, bias, padding=1, activation="relu")
    out = convolution.run(cuda.to_device(x, device), cuda.empty(convolution.out_shape, device=device))
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    expected = np.einsum("nchwij,kcij->nkhw", windows, weight) + bias[:, None, None]
    return _close(out.numpy(), expected.clip(0), _CONVOLUTION_TOLERANCE)


def checks(folder: Path, device: int) -> dict[str, Callable[[], str]]:
    files = {
        f"file, {route} route{', direct' * direct}": partial(_file, device, folder, route, direct)
        for route in ("posix", "cufile")
        for direct in (False, True)
    }
    products = {
        f"gemm, {dtype}, {math.name} mode": partial(_product, device, dtype, math)
        for dtype in ("float32", "float16", "bfloat16", "float64")
        for math in cublas.Math
    }
    return {
        "copies": partial(_copies, device),
        "pinned copies": partial(_pinned_copies, device),
        "fills": partial(_fills, device),
        "two streams in order": partial(_two_streams, device),
        "views, the pool and a batch": partial(_views, device),
        "kernel from PTX": partial(_axpy, device, _check_kernel.PTX),
        "kernel from NVRTC": partial(_compiled_kernel, device),
        "graph": partial(_axpy, device, _check_kernel.PTX, replays=3),
        **products,
        "linear layer": partial(_linear, device),
        "convolution": partial(_convolution, device),
        **files,  # last, since cuFile is the likeliest to hang and use up the time
    }
