from typing import final

from accelrt._core.resource import Handle

@final
class Registration(Handle):
    @property
    def active(self) -> bool: ...
    @property
    def reason(self) -> str | None: ...

def register(array: object) -> Registration: ...
