from typing import TypeVar, final

from accelrt.cudnn._operation import Operation

_Out = TypeVar("_Out")

@final
class Pool2d(Operation):
    def run(self, x: object, out: _Out) -> _Out: ...
