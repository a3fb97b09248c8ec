from collections.abc import Iterable, Mapping, Sequence
from typing import final

from accelrt._core.precision import Math
from accelrt.cudnn._conv import Conv2d
from accelrt.cudnn._operation import DnnHandle
from accelrt.cudnn._pool import Pool2d
from accelrt.cudnn._rnn import Rnn

@final
class Dnn(DnnHandle):
    @property
    def handle(self) -> int: ...
    def __init__(self, stream: object) -> None: ...
    def conv2d(
        self,
        x_shape: Sequence[int],
        weight: object,
        bias: object = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        activation: str | None = None,
        *,
        math: Math = ...,
    ) -> Conv2d: ...
    def pool2d(
        self,
        mode: str,
        x_shape: Sequence[int],
        window: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        *,
        dtype: object = "float32",
        math: Math = ...,
    ) -> Pool2d: ...
    def rnn(
        self,
        cell: str,
        x_shape: Sequence[int],
        weights: Mapping[str, object] | Iterable[object],
        layers: int = 1,
        bidirectional: bool = False,
        algorithm: str = "standard",
        *,
        batch_first: bool = False,
        math: Math = ...,
    ) -> Rnn: ...
