from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

def in_relaxed_mode(function: Callable[..., _T], /, *arguments: object) -> _T: ...
