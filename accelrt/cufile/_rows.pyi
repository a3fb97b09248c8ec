from typing import Any

from accelrt.cufile._file import File
from accelrt.cufile._future import Future

def submit_rows(file: File, reads: list[tuple[Any, int, int, int, int, int]], direct: bool) -> Future[list[int]]: ...
