"""The future of a submitted transfer or Neuron call."""

import concurrent.futures
from typing import TypeVar

from accelrt._io.outcome import Outcome

_T = TypeVar("_T")


class Future(Outcome, concurrent.futures.Future[_T]):
    """A concurrent.futures.Future that can also be aborted. cancel() succeeds only if none of it has started."""

    def __init__(self) -> None:
        raise TypeError("a Future is made by submitting a transfer or a Neuron call")
