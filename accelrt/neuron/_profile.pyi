from typing import final

from accelrt._core.resource import Handle

@final
class Profile(Handle): ...
