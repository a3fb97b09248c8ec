from typing import final

from accelrt._core.resource import Handle
from accelrt.cuda._driver import Device

@final
class Pin(Handle): ...

def pin(array: object, device: int | Device = 0) -> Pin: ...
