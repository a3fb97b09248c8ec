from os import PathLike
from typing import final

from accelrt._core.resource import Handle
from accelrt.cuda._array import Array
from accelrt.cuda._driver import Device
from accelrt.cuda._kernel import Kernel

@final
class Module(Handle):
    def __init__(self, code: str | bytes | PathLike[str], device: int | Device = 0) -> None: ...
    def kernel(self, name: str, signature: str) -> Kernel: ...
    def variable(self, name: str, dtype: object) -> Array: ...
    @property
    def device(self) -> int: ...
    @property
    def handle(self) -> int: ...
