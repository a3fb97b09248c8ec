from typing import final

from accelrt.safetensors._shard import Shard

@final
class Entry:
    shard: Shard
    name: str
    code: str
    dtype_name: str
    bits: int
    declared_shape: tuple[int, ...]
    shape: tuple[int, ...]
    begin: int
    end: int
    offset: int
    nbytes: int
    itemsize: int
    note: str | None

def parse(
    header: bytearray, start: int, file_size: int, shard: Shard | None
) -> tuple[dict[str, Entry], dict[str, str] | None]: ...
