"""The simulator cannot run a NEFF. It reads the model's signature from it, and calls a host function."""

import ctypes
import hashlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from accelrt.errors import FormatError
from accelrt.testing import _native

if TYPE_CHECKING:
    from accelrt.neff import Neff

ModelFunction = Callable[[dict[str, Any]], Mapping[str, Any]]

_COMPLETED_WITH_NAN = 1003
_COMPLETED_WITH_ERROR = 1004


def _key_of(neff: bytes) -> int:
    return int.from_bytes(hashlib.sha256(neff).digest()[:7]) + 1


class Models:
    def __init__(self, settings: _native.Settings, errors: list[BaseException]) -> None:
        self.signatures: dict[int, Neff] = {}
        self.functions: dict[int, ModelFunction] = {}
        self.settings = settings
        self.errors = errors

    def register(self, neff: bytes, function: ModelFunction) -> None:
        self.functions[_key_of(neff)] = function

    def describe(self, model: int, address: int, size: int) -> int:
        from accelrt import neff
        from accelrt.neuron._signature import dtype_names

        code = ctypes.string_at(address, size)
        try:
            signature = self.signatures[_key_of(code)] = neff.inspect(code)
        except FormatError:
            return 0
        names = dtype_names((2, self.settings.nrt_minor))
        declare = ctypes.CDLL(_native.path_of("nrt")).sim_declare_tensor
        for usage, tensors in enumerate((signature.inputs, signature.outputs)):
            for info in tensors.values():
                dtype = names.index(info.dtype_name) if info.dtype_name in names and not info.note else 0
                shape = (ctypes.c_uint32 * len(info.shape))(*info.shape)
                name, nbytes = info.name.encode(errors="replace"), ctypes.c_size_t(info.nbytes)
                declare(ctypes.c_void_p(model), name, usage, nbytes, dtype, shape, len(shape))
        return _key_of(code)

    def run(self, key: int, buffers: Any) -> int:
        try:
            if key not in self.functions:
                raise _native.MissingStandIn("no host function stands for this NEFF: see Simulator.register_model")
            signature = self.signatures[key]
            arrays = [
                _native.array_at(buffers[index], info.nbytes, info.dtype_name).reshape(info.shape)
                for index, info in enumerate((*signature.inputs.values(), *signature.outputs.values()))
            ]
            results = self.functions[key](dict(zip(signature.inputs, arrays, strict=False)))
            outputs = arrays[len(signature.inputs) :]
            for name, output in zip(signature.outputs, outputs, strict=True):
                output[...] = results[name]
        except BaseException as error:
            self.errors.append(error.with_traceback(None))  # its frames hold arrays that may be freed
            _native.give_reason(_COMPLETED_WITH_ERROR, error)
            return _COMPLETED_WITH_ERROR
        return _COMPLETED_WITH_NAN if any((output != output).any() for output in outputs) else 0
