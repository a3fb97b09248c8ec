from typing import TypeVar, final

from accelrt.cuda import Call
from accelrt.cudnn._operation import Operation

_Out = TypeVar("_Out")

@final
class Conv2d(Operation):
    def run(self, x: object, out: _Out, residual: object = None) -> _Out: ...
    def bind(self, x: object, out: object, residual: object = None) -> Call: ...
    @property
    def handle(self) -> int: ...
    @property
    def workspace_bytes(self) -> int: ...
