from typing import final

from accelrt._io.outcome import Submitted

@final
class Requests(Submitted): ...
