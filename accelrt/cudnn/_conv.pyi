from typing import TypeVar, final

from accelrt.cudnn._operation import Operation

_Out = TypeVar("_Out")

@final
class Conv2d(Operation):
    def run(self, x: object, out: _Out, residual: object = None) -> _Out: ...
    @property
    def workspace_bytes(self) -> int: ...
