from collections.abc import Iterable
from typing import TypeVar, final

from accelrt.cudnn._operation import Operation

_Out = TypeVar("_Out")

@final
class Rnn(Operation):
    def run(
        self,
        x: object,
        out: _Out,
        lengths: Iterable[int] | None = None,
        state: object = None,
        state_out: object = None,
    ) -> _Out: ...
    @property
    def state_shape(self) -> tuple[int, ...]: ...
