from collections.abc import Iterable

from accelrt.cuda._array import Array
from accelrt.cuda._driver import Device

def from_address(
    address: int, shape: int | Iterable[int], dtype: object, device: int | Device = 0, owner: object = None
) -> Array: ...
