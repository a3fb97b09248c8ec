from typing import final

from typing_extensions import disjoint_base

@final
class Hold: ...

@final
class Checkpoint: ...

@final
class Ledger:
    def stream_for_dlpack(self) -> int: ...

@disjoint_base
class Tracked: ...

def release_foreign() -> None: ...
