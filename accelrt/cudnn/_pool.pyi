from typing import TypeVar, final

from accelrt.cuda import Call
from accelrt.cudnn._operation import Operation

_Out = TypeVar("_Out")

@final
class Pool2d(Operation):
    def run(self, x: object, out: _Out) -> _Out: ...
    def bind(self, x: object, out: object) -> Call: ...
    @property
    def handle(self) -> int: ...
