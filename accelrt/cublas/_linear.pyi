from typing import Any, TypeVar, final

import numpy as np

from accelrt._core.resource import Handle
from accelrt.cublas import Blas
from accelrt.cuda import Call

_Out = TypeVar("_Out")

@final
class Linear(Handle):
    def run(self, x: object, out: _Out, residual: object = None) -> _Out: ...
    def bind(self, x: object, out: object, residual: object = None) -> Call: ...
    @property
    def handle(self) -> int | None: ...
    @property
    def blas(self) -> Blas: ...
    @property
    def x_shape(self) -> tuple[int, ...]: ...
    @property
    def out_shape(self) -> tuple[int, ...]: ...
    @property
    def x_dtype(self) -> np.dtype[Any]: ...
    @property
    def out_dtype(self) -> np.dtype[Any]: ...
    @property
    def workspace_bytes(self) -> int: ...

def prepare(
    blas: Blas,
    x_shape: object,
    weight: object,
    bias: object,
    activation: object,
    out_dtype: object,
    scales: object,
    x_dtype: object,
    math: object,
) -> Linear: ...
