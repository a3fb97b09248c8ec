import os
from collections.abc import Mapping
from typing import Any, final

from accelrt._core.resource import Handle
from accelrt._core.tensor_info import TensorInfo
from accelrt.neuron._call import Call
from accelrt.neuron._tensor import Tensor

@final
class Model(Handle):
    @property
    def handle(self) -> int: ...
    def __init__(
        self,
        source: str | os.PathLike[str] | bytes | bytearray | memoryview,
        core: int | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None: ...
    @property
    def inputs(self) -> Mapping[str, TensorInfo]: ...
    @property
    def outputs(self) -> Mapping[str, TensorInfo]: ...
    @property
    def aliases(self) -> Mapping[str, str]: ...
    @property
    def core(self) -> int: ...
    def bind(self, inputs: Mapping[str, Tensor] | None = None, outputs: Mapping[str, Tensor] | None = None) -> Call: ...
    def run(self, inputs: Mapping[str, object]) -> dict[str, Any]: ...
    def profile(self, path: str | os.PathLike[str]) -> Profile: ...

@final
class Profile(Handle): ...
