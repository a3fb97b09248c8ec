"""The simulator cannot run a NEFF. It reads the model's signature from it, and calls a host function."""

import ctypes
import hashlib
import os
from collections.abc import Callable, Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

from accelrt.errors import FormatError
from accelrt.testing import _native

if TYPE_CHECKING:
    from accelrt.neff import Neff

ModelFunction = Callable[[dict[str, Any]], Mapping[str, Any]]

_COMPLETED_WITH_NAN = 1003
_COMPLETED_WITH_ERROR = 1004
# The families of each target, oldest first.
FAMILIES = {"inf1": ("INF1",), "sunda": ("TRN1", "INF2"), "cayman": ("TRN2",), "mariana": ("TRN3",)}


def _key_of(neff: bytes) -> int:
    return int.from_bytes(hashlib.sha256(neff).digest()[:7]) + 1


class Models:
    def __init__(self, settings: _native.Settings, errors: list[BaseException]) -> None:
        self.signatures: dict[int, Neff] = {}
        self.functions: dict[int, ModelFunction | None] = {}
        self.settings = settings
        self.errors = errors

    def register(self, neff: bytes, function: ModelFunction | None) -> None:
        self.functions[_key_of(neff)] = function

    def _runs_here(self, target: str | None) -> bool:
        from accelrt._core._tables import ENUMS

        (family,) = (name for name, number in ENUMS["accelrt_nrt_family"].items() if number == self.settings.nrt_family)
        targets = list(FAMILIES)
        here = next((name for name in targets if family.removeprefix("NRT_INSTANCE_").startswith(FAMILIES[name])), None)
        if here is None or target not in targets or target == here:
            return True
        allows_older = os.environ.get("NEURON_RT_ALLOW_LEGACY_NEFF", "").upper() in ("1", "TRUE")
        return allows_older and targets.index(target) < targets.index(here)

    def describe(self, model: int, address: int, size: int) -> int:
        from accelrt import neff
        from accelrt.neuron._signature import dtype_names

        code = ctypes.string_at(address, size)
        try:
            signature = self.signatures[_key_of(code)] = neff.inspect(code)
        except FormatError:
            return 0
        names = dtype_names((2, self.settings.nrt_minor))
        runtime = ctypes.CDLL(_native.path_of("nrt"))
        if not self._runs_here(signature.target):
            return 0
        if signature.logical_core_size not in (None, runtime.sim_logical_core_size()):
            return 0
        for usage, tensors in enumerate((signature.inputs, signature.outputs)):
            for info in tensors.values():
                is_unnamed_fp8 = info.dtype_name.startswith("float8") and info.dtype_name not in names
                dtype_name = "int8" if is_unnamed_fp8 else info.dtype_name
                dtype = names.index(dtype_name) if dtype_name in names and not info.note else 0
                shape = (ctypes.c_uint32 * len(info.shape))(*info.shape)
                name, nbytes = info.name.encode(errors="replace"), ctypes.c_size_t(info.nbytes)
                runtime.sim_declare_tensor(ctypes.c_void_p(model), name, usage, nbytes, dtype, shape, len(shape))
        key = _key_of(code)
        return -key if key in self.functions and self.functions[key] is None else key

    def run(self, key: int, buffers: Any) -> int:
        try:
            if (function := self.functions.get(key)) is None:
                raise _native.MissingStandIn("no host function stands for this NEFF: see Simulator.register_model")
            signature = self.signatures[key]
            arrays = [
                _native.array_at(buffers[index], info.nbytes, info.dtype_name).reshape(info.shape)
                for index, info in enumerate((*signature.inputs.values(), *signature.outputs.values()))
            ]
            results = function(dict(zip(signature.inputs, arrays, strict=False)))
            results = {name: copy(results[name]) for name in signature.outputs}  # one may view what another overwrites
            outputs = arrays[len(signature.inputs) :]
            for name, output in zip(signature.outputs, outputs, strict=True):
                output[...] = results[name]
        except BaseException as error:
            self.errors.append(error.with_traceback(None))  # its frames hold arrays that may be freed
            _native.give_reason(_COMPLETED_WITH_ERROR, error)
            return _COMPLETED_WITH_ERROR
        return _COMPLETED_WITH_NAN if any((output != output).any() for output in outputs) else 0
