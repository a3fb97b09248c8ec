from typing import final

from accelrt.cufile._outcome import Submitted

@final
class Requests(Submitted): ...
