from collections.abc import Mapping
from concurrent.futures import Future
from typing import final

from accelrt._core.resource import Handle
from accelrt.neuron._tensor import Tensor

@final
class Call(Handle):
    @property
    def handles(self) -> tuple[int, int]: ...
    @property
    def inputs(self) -> Mapping[str, Tensor]: ...
    @property
    def outputs(self) -> Mapping[str, Tensor]: ...
    def execute(self) -> None: ...
    def submit(self) -> Future[None]: ...
