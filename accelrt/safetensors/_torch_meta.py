"""Give memory to a module's tensors on the meta device, each when it is about to be filled, and keep their ties."""

from collections import defaultdict
from typing import Any

import torch

from accelrt.safetensors._torch_state import held_tensors, is_ordinary


def _memory_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if is_ordinary(tensor) else id(tensor)


def _as_real_device(device: Any) -> torch.device:
    number = getattr(device, "ordinal", device)
    try:
        real = torch.device("cuda", number) if isinstance(number, int) else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device {device!r} is invalid: {error}") from None
    if real.type == "meta":
        raise ValueError("device must have memory, which the meta device has not")
    return real


class MetaMemory:
    """`device` is None if there is nowhere to put them."""

    def __init__(self, root: torch.nn.Module, device: object) -> None:
        self._root, self.device = root, None if device is None else _as_real_device(device)
        self._owners: defaultdict[int, list[tuple[torch.nn.Module, str]]] = defaultdict(list)

    def _find_owners(self) -> None:
        self._owners.clear()
        for module in self._root.modules():
            for name, tensor in held_tensors(module).items():
                if tensor.is_meta and not torch.nn.parameter.is_lazy(tensor):
                    self._owners[_memory_key(tensor)].append((module, name))

    def _twin(self, tensor: torch.Tensor, storage: torch.UntypedStorage | None) -> torch.Tensor:
        if storage is None:
            twin = torch.empty_like(tensor, device=self.device)
        else:
            twin = torch.empty(0, dtype=tensor.dtype, device=self.device)
            twin.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        if storage is not None and isinstance(tensor, torch.nn.Parameter):
            twin = torch.Tensor._make_subclass(type(tensor), twin, tensor.requires_grad)
        elif isinstance(tensor, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, tensor.requires_grad)
        vars(twin).update(vars(tensor) | vars(twin))
        return twin

    def give(self, module: torch.nn.Module, name: str) -> torch.Tensor:
        """To that tensor of the module, and to all that shares its storage. Returns what now has the name."""
        tensor = held_tensors(module)[name]
        if not tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            return tensor
        key = _memory_key(tensor)
        if (module, name) not in self._owners.get(key, ()):  # hooks may have made new ones
            self._find_owners()
        nbytes = tensor.untyped_storage().nbytes() if is_ordinary(tensor) else None
        storage = None if nbytes is None else torch.UntypedStorage(nbytes, device=self.device)
        twins: dict[int, torch.Tensor] = {}
        olds = [(owner, its_name, held_tensors(owner)[its_name]) for owner, its_name in self._owners.pop(key)]
        with torch.no_grad():
            for owner, its_name, old in olds:
                if id(old) not in twins:
                    twins[id(old)] = _take_place_of(old, self._twin(old, storage))
                if twins[id(old)] is not old:
                    setattr(owner, its_name, twins[id(old)])
        return held_tensors(module)[name]


def _take_place_of(old: torch.Tensor, twin: torch.Tensor) -> torch.Tensor:
    """As the same object where torch allows that, since an optimizer or the caller may refer to it."""
    try:
        torch.utils.swap_tensors(old, twin)
    except RuntimeError:
        return twin
    return old
