from collections.abc import Iterable, Sequence
from typing import final

from typing_extensions import disjoint_base

from accelrt._core.precision import Math
from accelrt._core.resource import Handle
from accelrt._io.queue import _Path
from accelrt.cublas import Blas
from accelrt.cublaslt import Linear
from accelrt.cuda import Array, Call, Event, Graph, Kernel
from accelrt.cudnn import Conv2d, Pool2d, Rnn
from accelrt.cufile import File, Queue
from accelrt.neuron import Call as NeuronCall

@final
class Plan(Handle):
    def read(
        self,
        file: File,
        buf: object,
        offset: int = 0,
        stride: int = 0,
        *,
        size: int | None = None,
        buf_offset: int = 0,
        buf_stride: int = 0,
    ) -> None: ...
    def write(
        self,
        file: File,
        buf: object,
        offset: int = 0,
        stride: int = 0,
        *,
        size: int | None = None,
        buf_offset: int = 0,
        buf_stride: int = 0,
    ) -> None: ...
    def read_rows(self, file: File, out: object, offsets: object, stride: int = 0) -> None: ...
    def write_rows(self, file: File, x: object, offsets: object, stride: int = 0) -> None: ...
    def read_pages(
        self,
        queue: Queue,
        paths: Iterable[_Path],
        pools: object,
        pages: object,
        *,
        priority: int = 0,
        direct: bool = False,
    ) -> None: ...
    def write_pages(
        self,
        queue: Queue,
        paths: Iterable[_Path],
        pools: object,
        pages: object,
        skip_existing: bool = False,
        *,
        priority: int = 0,
        direct: bool = False,
        sync: bool = False,
    ) -> None: ...
    def copy(
        self,
        target: object,
        source: object,
        stream: object = None,
        *,
        size: int | None = None,
        target_offset: int = 0,
        target_stride: int = 0,
        source_offset: int = 0,
        source_stride: int = 0,
    ) -> None: ...
    def copy_async(self, target: object, source: object, stream: object) -> None: ...
    def fill(self, x: Array, value: complex, stream: object) -> None: ...
    def linear(self, layer: Linear, x: object, out: object, residual: object = None) -> None: ...
    def gemm(
        self,
        blas: Blas,
        a: object,
        b: object,
        out: object,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        transpose_a: bool = False,
        transpose_b: bool = False,
        math: Math = ...,
    ) -> None: ...
    def conv2d(self, conv: Conv2d, x: object, out: object, residual: object = None) -> None: ...
    def pool2d(self, pool: Pool2d, x: object, out: object) -> None: ...
    def rnn(
        self,
        rnn: Rnn,
        x: object,
        out: object,
        lengths: Iterable[int] | None = None,
        state: object = None,
        state_out: object = None,
    ) -> None: ...
    def launch(
        self,
        work: Kernel | Graph,
        stream: object,
        /,
        *arguments: object,
        shared_memory: int = 0,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
        programmatic: bool = False,
    ) -> None: ...
    def execute(self, call: Call | NeuronCall) -> None: ...
    def record(self, event: Event, stream: object) -> None: ...
    def wait(self, stream: object, event: Event) -> None: ...
    def synchronize(self, awaited: object) -> None: ...
    def run(self, times: int = 1, start: int = 0) -> int: ...
    @property
    def tail_bytes(self) -> int: ...
    @property
    def stopped_at(self) -> int | None: ...
    def __len__(self) -> int: ...

@final
class Taken:
    def __new__(cls, stream: object) -> Taken: ...

@final
class Access: ...

@disjoint_base
class Step: ...

@final
class Lane: ...

@final
class Arrangement: ...
