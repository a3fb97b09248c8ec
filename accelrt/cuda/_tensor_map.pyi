from collections.abc import Iterable, Sequence
from typing import Literal, final

@final
class TensorMap:
    @property
    def array(self) -> object: ...
    def __bytes__(self) -> bytes: ...

def tensor_map(
    x: object,
    box: int | Iterable[int],
    *,
    swizzle: int = 0,
    element_strides: int | Iterable[int] | None = None,
    l2_promotion: int = 128,
    padding: Literal["zero", "nan"] = "zero",
    tf32: bool = False,
) -> TensorMap: ...
def map_for_triton(
    descriptor: object,
    type: int,
    itemsize: int,
    shape: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    is_im2col: bool,
    name: str,
) -> TensorMap: ...
def layout_of(array: object, name: str) -> tuple[str, tuple[int, ...], list[int]]: ...
