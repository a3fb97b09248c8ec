from collections.abc import Iterable
from typing import final

from accelrt.cufile import File, Queue

@final
class Tally:
    @property
    def requests(self) -> int: ...
    @property
    def writes(self) -> int: ...
    def latencies(self) -> dict[int, int]: ...

@final
class Client:
    def __new__(
        cls,
        files: Iterable[File],
        file_blocks: int,
        share: range,
        buffers: object,
        queue: Queue | None,
        depth: int,
        random: bool,
        read_share: float,
    ) -> Client: ...
    def run(self, tally: Tally, first: int, count: int, deadline: int) -> int: ...
    def request(self, number: int) -> tuple[File, int, bool]: ...
    def stop(self) -> None: ...
