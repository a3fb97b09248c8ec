"""cuda.warm_up, which is here because it uses the libraries that are built on `cuda`."""

from contextlib import suppress

from accelrt import cublas, cuda, cudnn
from accelrt._core.loader import is_available
from accelrt.errors import Unsupported


def _ones(shape: tuple[int, ...], dtype: str, stream: cuda.Stream) -> cuda.Array:
    array = cuda.empty(shape, dtype, stream.device)
    array.fill_async(1, stream)
    return array


def _multiply(stream: cuda.Stream) -> None:
    with cublas.Blas(stream) as blas:
        for dtype in ("float32", "float16"):
            x, out = (_ones((16, 16), dtype, stream) for _ in range(2))
            blas.gemm(x, x, out)
            if is_available("cublaslt"):
                with blas.linear(x.shape, x, x[0]) as layer:
                    layer.run(x, out)


def _convolve(stream: cuda.Stream) -> None:
    x, weight, out = (_ones(shape, "float32", stream) for shape in ((1, 8, 8, 8), (8, 8, 3, 3), (1, 8, 6, 6)))
    with cudnn.Dnn(stream) as dnn, suppress(Unsupported), dnn.conv2d(x.shape, weight, activation="relu") as conv:
        conv.run(x, out)


def warm_up(device: int | cuda.Device = 0) -> None:
    """Do now whatever a first Blas, linear layer or Dnn on that device would do, and wait for it.

    Making a library's handle may wait for the whole device, which no capture mode excuses. The handles that this makes
    are kept for the next Blas and the next Dnn. A library that is missing or forbidden is passed over.
    """
    with cuda.Stream(device) as stream:
        if is_available("cublas"):
            _multiply(stream)
        if is_available("cudnn"):
            _convolve(stream)
