from typing import Any

import numpy as np
from typing_extensions import disjoint_base

from accelrt._core.resource import Handle
from accelrt.cuda import Stream

@disjoint_base
class DnnHandle(Handle):
    @property
    def stream(self) -> Stream: ...

@disjoint_base
class Operation(Handle):
    @property
    def dnn(self) -> DnnHandle: ...
    @property
    def x_shape(self) -> tuple[int, ...]: ...
    @property
    def out_shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
