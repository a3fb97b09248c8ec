from typing_extensions import disjoint_base

from accelrt._io.outcome import Submitted

@disjoint_base
class Requests(Submitted): ...
