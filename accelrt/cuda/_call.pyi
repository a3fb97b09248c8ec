from typing import final

from accelrt._core.resource import Handle
from accelrt.cuda._stream import Stream

@final
class Call(Handle):
    def execute(self) -> None: ...
    @property
    def stream(self) -> Stream: ...
