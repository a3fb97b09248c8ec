from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TypeVar, final

from accelrt._core.precision import Math
from accelrt._core.resource import Handle
from accelrt.cublaslt import Linear
from accelrt.cuda import Call, Stream

_Out = TypeVar("_Out")

@final
class Blas(Handle):
    def __init__(self, stream: object) -> None: ...
    @property
    def stream(self) -> Stream: ...
    def gemm(
        self,
        a: object,
        b: object,
        out: _Out,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        transpose_a: bool = False,
        transpose_b: bool = False,
        math: Math = ...,
    ) -> _Out: ...
    def bind(
        self,
        a: object,
        b: object,
        out: object,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        transpose_a: bool = False,
        transpose_b: bool = False,
        math: Math = ...,
    ) -> Call: ...
    def linear(
        self,
        x_shape: int | Iterable[int],
        weight: object,
        bias: object = None,
        activation: str | None = None,
        out_dtype: object = None,
        scales: tuple[object, object] | None = None,
        *,
        x_dtype: object = None,
        math: Math = ...,
    ) -> Linear: ...
    def lock(self, math: Math = ...) -> AbstractContextManager[int, None]: ...
    @property
    def handle(self) -> int: ...
    @property
    def lt_handle(self) -> int | None: ...
