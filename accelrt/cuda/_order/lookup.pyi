from typing_extensions import disjoint_base

from accelrt._core.resource import Handle

@disjoint_base
class StreamHandle(Handle): ...
