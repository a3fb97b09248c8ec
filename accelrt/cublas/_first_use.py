"""What cuda.warm_up does with cuBLAS and cuBLASLt."""

from accelrt import cublas, cuda
from accelrt._core.loader import is_available
from accelrt.cuda._warm_up import ones


def run(stream: cuda.Stream) -> None:
    with cublas.Blas(stream) as blas:
        for dtype in ("float32", "float16"):
            x, out = (ones((16, 16), dtype, stream) for _ in range(2))
            blas.gemm(x, x, out)
            if is_available("cublaslt"):
                with blas.linear(x.shape, x, x[0]) as layer:
                    layer.run(x, out)
