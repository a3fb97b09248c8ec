from contextlib import AbstractContextManager
from typing import TypeVar, final

from accelrt._core.precision import Math
from accelrt._core.resource import Handle
from accelrt.cuda import Stream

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
    def lock(self, math: Math = ...) -> AbstractContextManager[int, None]: ...
