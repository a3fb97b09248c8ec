from collections.abc import Callable

from typing_extensions import disjoint_base

@disjoint_base
class Awaited: ...

@disjoint_base
class Devices: ...

def provide(make: Callable[[], Devices]) -> None: ...
