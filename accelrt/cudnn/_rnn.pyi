from collections.abc import Iterable
from typing import TypeVar, final

from accelrt.cuda import Call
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
    def bind(
        self,
        x: object,
        out: object,
        lengths: Iterable[int] | None = None,
        state: object = None,
        state_out: object = None,
    ) -> Call: ...
    @property
    def handle(self) -> int: ...
    @property
    def state_shape(self) -> tuple[int, ...]: ...
