"""The simulator cannot run device code. It reads a kernel's parameters from it, and runs what is registered."""

import ctypes
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from accelrt.errors import Unsupported
from accelrt.testing import _arguments, _images, _native
from accelrt.testing._sources import Source, spell

if TYPE_CHECKING:
    from accelrt.cuda._signature import Parameter

_INVALID_IMAGE, _NO_BINARY, _LAUNCH_FAILED = 200, 209, 719
_DAMAGED = (LookupError, OSError, OverflowError, ValueError, struct.error)
_ARGUMENT_BYTES_LIMIT = 32764


class Launch(NamedTuple):
    """What the driver was given for one launch. `arguments` has the bytes of each, and `cluster` may be None."""

    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_memory: int
    cluster: tuple[int, ...] | None
    cluster_policy: int
    cooperative: bool
    programmatic: bool
    arguments: tuple[bytes, ...]


def read_launch(name: bytes, facts: Any, config: Any, values: int) -> Launch:
    given, dimensions = config.contents, tuple(config.contents.dimensions)
    return Launch(
        name.decode(),
        dimensions[:3],
        dimensions[3:6],
        dimensions[6],
        tuple(given.cluster) if given.cluster[0] else None,
        given.cluster_policy,
        bool(given.cooperative),
        bool(given.programmatic),
        tuple(_arguments.split(facts.contents, values)),
    )


class Kernels:
    def __init__(self, errors: list[BaseException]) -> None:
        self.functions: dict[str, tuple[list[Parameter], Callable[..., object]]] = {}
        self.sources: dict[str, Source] = {}  # by each kernel's bare name
        self.loaded: dict[str, list[int]] = {}  # the sizes of each kernel's arguments, by its symbol
        self.variables: dict[str, Any] = {}  # of the module whose kernel is running
        self.errors = errors

    def register(self, name: str, signature: str, function: Callable[..., object]) -> None:
        from accelrt.cuda._signature import parse  # a program that simulates only Neuron does without accelrt.cuda

        self.functions[name] = parse(signature), function

    def register_source(self, source: Source) -> None:
        """It replaces whatever stood for its kernels."""
        self.functions = {name: each for name, each in self.functions.items() if spell(name)[0] not in source.names}
        self.sources |= dict.fromkeys(source.names, source)

    def describe_module(self, module: Any, address: int, size: int) -> int:
        try:
            image = _images.for_the_device(ctypes.string_at(address, size))
            variables = list(_images.variables_in(image))
        except (_images.NoBinary, *_DAMAGED) as error:
            code = _NO_BINARY if isinstance(error, _images.NoBinary) else _INVALID_IMAGE
            _native.give_reason(code, Unsupported(str(error)))
            return code
        _native.core().sim_set_image(module, image, len(image))
        for name, nbytes, initial in variables:
            if failure := _native.core().sim_add_variable(module, name.encode(), nbytes, initial):
                return int(failure)
        return 0

    def describe_kernel(self, module: Any, name: bytes, facts: Any) -> bool:
        try:
            kernel = _images.kernel_in(ctypes.string_at(module.contents.image, module.contents.size), name.decode())
        except _DAMAGED:
            return False
        if kernel is None or len(kernel.parameters) > _native.PARAMETER_LIMIT:
            return False
        if not all(0 < size <= _ARGUMENT_BYTES_LIMIT - offset for offset, size in kernel.parameters):
            return False
        found = facts.contents
        found.count = len(kernel.parameters)
        for index, parameter in enumerate(kernel.parameters):
            found.offsets[index], found.sizes[index] = parameter
        for fact in ("static_shared", "max_threads", "max_cluster", "needs_cluster", "block", "cluster"):
            setattr(found, fact, getattr(kernel, fact))
        self.loaded[name.decode()] = found.sizes[: found.count]
        return True

    def variable(self, name: str, dtype: str) -> Any:
        if name not in self.variables:
            raise LookupError(f"no kernel is running whose module has the variable {name!r}")
        return _arguments.lend(self.variables[name].address, dtype, writable=True)

    def run_source(self, symbol: str, dimensions: Any, values: int) -> None:
        source = self.sources.get(spell(symbol)[0]) if self.sources else None
        if source is None:
            raise _native.MissingStandIn(
                f"no host function stands for {symbol}: see Simulator.register_kernel and register_source"
            )
        if not source.has_built(symbol):
            wanted = {name: sizes for name, sizes in self.loaded.items() if self.sources.get(spell(name)[0]) is source}
            source.build(wanted, symbol)
        source.run(symbol, dimensions, values, self.variables)

    def run_function(self, symbol: str, dimensions: Any, values: list[bytes]) -> None:
        """Its signature may leave out the last arguments, such as those that Triton adds."""
        parameters, function = self.functions[symbol]
        if len(parameters) > len(values):
            raise TypeError(f"{symbol} is registered with {len(parameters)} arguments, but takes {len(values)}")
        function(tuple(dimensions[:3]), tuple(dimensions[3:6]), *map(_arguments.decode, parameters, values))

    def run(self, module: Any, name: bytes, facts: Any, config: Any, values: int) -> int:
        try:
            self.variables = {each.name.decode(): each for each in module.contents.variables[: module.contents.count]}
            if name.decode() in self.functions:
                self.run_function(name.decode(), config.contents.dimensions, _arguments.split(facts.contents, values))
            else:
                self.run_source(name.decode(), config.contents.dimensions, values)
        except BaseException as error:
            self.errors.append(error.with_traceback(None))  # its frames hold arrays that are about to be freed
            _native.give_reason(_LAUNCH_FAILED, error)
            return _LAUNCH_FAILED
        finally:
            self.variables = {}
        return 0
