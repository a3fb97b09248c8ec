from typing import final

from accelrt.cuda._order.ledger import Tracked

@final
class Memory(Tracked):
    def __del__(self) -> None: ...

def free_bytes(device: object) -> int: ...
