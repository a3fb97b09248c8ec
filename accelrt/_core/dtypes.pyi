from typing import Any

import numpy as np

def to_numpy(spec: object) -> np.dtype[Any]: ...
def itemsize(name: str) -> int: ...

MAX_NDIM: int
