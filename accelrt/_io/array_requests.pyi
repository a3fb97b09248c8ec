from typing import final

from accelrt._io.requests import Requests

class ArrayRequests(Requests): ...

@final
class RowRequests(ArrayRequests): ...

@final
class PageRequests(ArrayRequests): ...
