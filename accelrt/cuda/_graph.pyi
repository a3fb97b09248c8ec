from typing import final

from accelrt._core.resource import Handle
from accelrt.cuda._stream import Stream

def graph_on(stream: Stream, update: Graph | None) -> Graph: ...

@final
class Contents: ...

@final
class Graph(Handle):
    def __exit__(self, error_type: object, *details: object) -> None: ...  # type: ignore[override]
    def launch(self, stream: object) -> None: ...
    @property
    def handle(self) -> int: ...
