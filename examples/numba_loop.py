"""Call capi from a loop that Numba compiles: no C compiler is needed, and the loop holds no GIL.

It sums the rows of a file on the device, a chunk at a time, and stops at the first chunk that holds a negative number.
"""

import ctypes
import tempfile
from ctypes import c_int, c_int64, c_void_p, py_object
from pathlib import Path
from typing import Any

import numba
import numpy as np
from hardware import gpu_or_simulator
from numba.extending import get_cython_function_address

from accelrt import cublas, cuda, cufile

ROWS, WIDTH, HOST = 64, 32, -1


def capi(name: str, result: Any, *parameters: Any, needs_gil: bool = False) -> Any:
    """accelrt/capi.pxd declares each function."""
    kind = ctypes.PYFUNCTYPE if needs_gil else ctypes.CFUNCTYPE
    return kind(result, *parameters)(get_cython_function_address("accelrt.capi", name))


file_from, stream_from, call_from = (
    capi(f"{kind}_from", c_void_p, py_object, needs_gil=True) for kind in ("file", "stream", "call")
)
check = capi("check", c_int64, c_int64, needs_gil=True)
whole = capi("whole", c_int64, c_int64, c_int64)
file_read = capi("file_read", c_int64, c_void_p, c_void_p, c_int64, c_int64, c_int)
stream_copy = capi("stream_copy", c_int64, c_void_p, c_void_p, c_int, c_void_p, c_int, c_int64)
stream_synchronize = capi("stream_synchronize", c_int64, c_void_p)
call_execute = capi("call_execute", c_int64, c_void_p)


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def sum_chunks(file: int, stream: int, add: int, host: Any, device: int, count: int) -> int:
    """Returns how many chunks it added, or a negative status."""
    for index in range(count):
        status = whole(file_read(file, host.ctypes.data, host.nbytes, index * host.nbytes, HOST), host.nbytes)
        if status == 0 and host.min() < 0:
            return index
        status = status or stream_copy(stream, device, 0, host.ctypes.data, HOST, host.nbytes)
        status = status or call_execute(add) or stream_synchronize(stream)
        if status < 0:
            return int(status)
    return count


def run(path: Path) -> None:
    table = np.random.default_rng(0).random((10, ROWS, WIDTH), "float32")
    table[7, 0, 0] = -1
    table.tofile(path)
    stream, host = cuda.Stream(), np.asarray(cuda.empty_pinned((ROWS, WIDTH)))
    chunk, total = cuda.empty((ROWS, WIDTH)), cuda.to_device(np.zeros((1, WIDTH), "float32"))
    add = cublas.Blas(stream).bind(cuda.to_device(np.ones((1, ROWS), "float32")), chunk, total, beta=1)
    with cufile.File(path) as file:
        added = check(sum_chunks(file_from(file), stream_from(stream), call_from(add), host, chunk.ptr, len(table)))
    np.testing.assert_allclose(total.numpy()[0], table[:7].sum((0, 1)), rtol=1e-5)
    print(f"The sums of {added} chunks match NumPy.")


if __name__ == "__main__":
    gpu_or_simulator()
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder, "table.bin"))
