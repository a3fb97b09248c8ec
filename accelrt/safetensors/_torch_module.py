"""Leave a torch module as load_state_dict would.

It walks the modules as that does. Where a module loads in the usual way, its tensors are read in place, together with
those of other such modules. Any other code is run as torch would run it, on tensors that are read when it uses them.
"""

import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import _IncompatibleKeys
from torch.nn.parameter import is_lazy

from accelrt._core.scope import Scope
from accelrt.safetensors._allocator import Allocator
from accelrt.safetensors._filler import Filler, Target
from accelrt.safetensors._fit import Unmatched, Unread, Verdict, cast_fault, misfit, shape_fault, stride_fault, tied_to
from accelrt.safetensors._folder import listed
from accelrt.safetensors._region import is_distributed
from accelrt.safetensors._torch_meta import MetaMemory
from accelrt.safetensors._torch_state import (
    all_tensors,
    as_shard,
    dtype_name,
    held_tensors,
    is_readable_in_place,
    local_block,
    place_of,
    saved_tensors,
)

_PRE_HOOKS = "_load_state_dict_pre_hooks"
_EXTRA_STATE = "_extra_state"
_BATCH_COUNT = "num_batches_tracked"  # which a normalisation keeps as it is, if the checkpoint lacks it
# Their hooks change no name of a checkpoint, and forgive none.
_HARMLESS_HOOKS = ("torch.distributed.fsdp._fully_shard.", "torch.nn.modules.lazy")

_State = dict[str, Any]  # its values are Unread, or whatever a hook has put there
_Dict: Any = dict  # mypy allows it only before MutableMapping, where its methods would win
_Hook = Callable[..., object]
_Match = tuple[Module, str, str, Any]  # a module, the name of its tensor, the key, and the value


class _ReadOnUse(MutableMapping[str, Any], _Dict):  # type: ignore[misc]
    """A state as a module's own code sees it: a dict of real tensors."""

    def __init__(self, state: _State, read: Callable[[Unread], torch.Tensor]) -> None:
        self.state, self._read = state, read

    def __getitem__(self, key: str) -> Any:
        if type(value := self.state[key]) is Unread:
            value = self.state[key] = self._read(value)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self.state[key] = value

    def __delitem__(self, key: str) -> None:
        del self.state[key]

    def __contains__(self, key: object) -> bool:
        return key in self.state

    def __iter__(self) -> Iterator[str]:
        return iter(self.state)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self.state)

    def __len__(self) -> int:
        return len(self.state)

    def clear(self) -> None:
        self.state.clear()

    def copy(self) -> "_ReadOnUse":
        return _ReadOnUse(dict(self.state), self._read)

    def __or__(self, other: Any) -> Any:
        return self.copy().__ior__(other)

    def __ior__(self, other: Any) -> "_ReadOnUse":
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self.items()),)


def _method(module: Module, name: str) -> Any:
    return vars(module).get(name) or getattr(type(module), name)


def _loads_as_usual(module: Module) -> bool:
    method = _method(module, "_load_from_state_dict")
    is_torchs = getattr(method, "__module__", "").startswith("torch.nn.modules.")  # and not patched over it
    return is_torchs and method in (Module._load_from_state_dict, _NormBase._load_from_state_dict)


def _has_extra_state(module: Module) -> bool:
    return getattr(type(module), "set_extra_state", Module.set_extra_state) is not Module.set_extra_state


def _are_harmless(hooks: dict[int, _Hook]) -> bool:
    return all(str(getattr(hook, "__module__", "")).startswith(_HARMLESS_HOOKS) for hook in hooks.values())


def _children(module: Module, prefix: str, state: _State) -> Iterator[tuple[Module, str, _State]]:
    """Each takes its part out of `state`, so that what was read for it goes when it is done."""
    states: defaultdict[str, _State] = defaultdict(dict)
    for key in [key for key in state if key.startswith(prefix)] if module._modules else ():
        if (dot := key.find(".", len(prefix))) >= 0:
            states[key[: dot + 1]][key] = state.pop(key)
    for name, child in list(module._modules.items()):
        if child is not None:
            yield child, f"{prefix}{name}.", states.pop(f"{prefix}{name}.", {})


class ModuleLoad:
    def __init__(self, scope: Scope, root: Module, filler: Filler, strict: bool, cast: str, device: object) -> None:
        self._scope, self._root, self._filler, self._strict, self._cast = scope, root, filler, strict, cast
        self._meta, self._allocator = MetaMemory(root, device), Allocator("torch", None)
        self._verdict = Verdict()
        self._tensors_of = all_tensors if device is None else held_tensors
        self._has_run_code = False

    def run(self, sources: dict[str, Unread]) -> Unmatched:
        unmatched = self._fill(sources)
        named = self._named(held_tensors) if unmatched.missing and self._meta.device is not None else {}
        if left := [repr(key) for key, tensor in named.items() if tensor.is_meta]:
            warnings.warn(f"still on the meta device, where results are arbitrary: {listed(left)}", stacklevel=1)
        return unmatched

    def _fill(self, sources: dict[str, Unread]) -> Unmatched:
        if _method(self._root, "load_state_dict") is not Module.load_state_dict:
            self._load_by_override(sources)
        elif (matches := self._refuse_early(self._root, "", dict(sources), self._verdict)) is not None:
            self._add(matches)
            self._filler.finish()
            return self._verdict.require_fit(self._strict)
        else:
            self._verdict = Verdict()
            self._load(self._root, "", dict(sources))
        self._filler.finish()
        self._forgive_ties(self._verdict)
        self._name_what_is_on_meta(self._verdict)
        return self._verdict.require_fit(self._strict, "and the module is as load_state_dict would leave it")

    # What can be known without running a module's code.

    def _fault(self, value: Any, tensor: torch.Tensor, key: str) -> str | None:
        if is_lazy(tensor) or not isinstance(value, (Unread, torch.Tensor)) or value is tensor:
            return None
        if tensor.is_meta and self._meta.device is None:
            return "is on the meta device, and so has no memory: pass device="
        if is_distributed(tensor):
            local_block(tensor, key)
        shape = tuple(tensor.shape)
        if isinstance(value, Unread):
            fault = misfit(value, shape, dtype_name(tensor), self._cast)
        else:
            fault = shape_fault(tuple(value.shape), shape) or cast_fault(
                dtype_name(value), dtype_name(tensor), self._cast
            )
        return fault or (stride_fault(shape, tensor.stride()) if tensor.layout == torch.strided else None)

    def _match(self, module: Module, prefix: str, state: _State, verdict: Verdict) -> list[_Match]:
        """As the usual _load_from_state_dict, but it only returns the copies that it would make."""
        tensors, matches = saved_tensors(module), []
        for name, tensor in tensors.items():
            if (key := prefix + name) not in state:
                if not (name == _BATCH_COUNT and isinstance(module, _NormBase)):
                    verdict.missing.append(key)
                elif tensor.is_meta and self._meta.device is not None:
                    matches.append((module, name, key, None))
            elif fault := self._fault(state[key], tensor, key):
                verdict.faults.append(f"tensor {key!r} {fault}")
            else:
                matches.append((module, name, key, state[key]))
        if (has_extra_state := _has_extra_state(module)) and prefix + _EXTRA_STATE not in state:
            verdict.missing.append(prefix + _EXTRA_STATE)
        for key in state:
            name, dot, _ = key[len(prefix) :].partition(".")
            is_known = name in module._modules if dot else name in tensors or (has_extra_state and name == _EXTRA_STATE)
            if not is_known and key.startswith(prefix):
                verdict.unexpected.append(key)
        return matches

    def _is_plain(self, module: Module, prefix: str, state: _State) -> bool:
        """Whether reading in place is all that is left to do, once its hooks have run."""
        return not _has_extra_state(module) and all(
            type(state[prefix + name]) is Unread and is_readable_in_place(tensor)
            for name, tensor in saved_tensors(module).items()
            if prefix + name in state
        )

    def _survey(
        self,
        module: Module,
        prefix: str,
        state: _State,
        verdict: Verdict,
        matches: list[_Match],
        hooks_ran: bool = False,
    ) -> bool:
        """It leaves out what a module's own code may rename. Returns whether there is no such code, nor any other."""
        pre_hooks = {} if hooks_ran else getattr(module, _PRE_HOOKS)
        if not _loads_as_usual(module) or (pre_hooks and not _are_harmless(pre_hooks)):
            return False
        post_hooks, counts = module._load_state_dict_post_hooks, (len(verdict.missing), len(verdict.unexpected))
        is_plain = not (pre_hooks or post_hooks) and self._is_plain(module, prefix, state)
        matches += self._match(module, prefix, state, verdict)
        if self._meta.device is not None or module._non_persistent_buffers_set:
            held = all_tensors(module) if _has_extra_state(module) else self._tensors_of(module)
            saved = saved_tensors(module)
            unfilled = [prefix + name for name, tensor in held.items() if tensor.is_meta and name not in saved]
            verdict.missing += unfilled
            verdict.on_meta += unfilled
        for child, child_prefix, child_state in _children(module, prefix, state):
            is_plain &= self._survey(child, child_prefix, child_state, verdict, matches)
        if post_hooks and not _are_harmless(post_hooks):
            del verdict.missing[counts[0] :], verdict.unexpected[counts[1] :]
        return is_plain

    def _refuse_early(
        self, module: Module, prefix: str, state: _State, verdict: Verdict, hooks_ran: bool = False
    ) -> list[_Match] | None:
        """Returns all that there is to read, if it can all be read in place."""
        matches: list[_Match] = []
        is_plain = self._survey(module, prefix, state, verdict, matches, hooks_ran)
        self._forgive_ties(verdict)
        above = (self._root.get_submodule(prefix[:at]) for at in range(len(prefix)) if at == 0 or prefix[at] == ".")
        may_be_forgiven = hooks_ran and any(not _are_harmless(each._load_state_dict_post_hooks) for each in above)
        verdict.require_fit(self._strict and not may_be_forgiven)
        return matches if is_plain else None

    def _named(self, tensors_of: Callable[[Module], dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        modules = self._root.named_modules(remove_duplicate=False)
        return {f"{path}.{n}" if path else n: tensor for path, m in modules for n, tensor in tensors_of(m).items()}

    def _forgive_ties(self, verdict: Verdict) -> None:
        """A name is not missing if it shares its memory with one that is filled."""
        if missing := set(verdict.missing):
            filled = [place_of(tensor) for key, tensor in self._named(saved_tensors).items() if key not in missing]
            others = {key: place_of(t) for key, t in self._named(self._tensors_of).items() if key in missing}
            tied = tied_to(filled, others)
            verdict.missing[:] = [key for key in verdict.missing if key not in tied]

    def _name_what_is_on_meta(self, verdict: Verdict) -> None:
        missing, named = set(verdict.missing), self._named(self._tensors_of)
        verdict.on_meta = [key for key, tensor in named.items() if tensor.is_meta and key not in missing]
        verdict.missing += verdict.on_meta

    # Loading.

    def _add(self, matches: list[_Match]) -> None:
        """All get their memory first, since a module may move its other tensors when one is set."""
        if self._meta.device is not None:
            for module, name, _, _ in matches:
                self._meta.give(module, name)
        for module, name, key, value in matches:
            tensor = module._parameters[name] if name in module._parameters else module._buffers[name]
            if value is None:
                tensor.copy_(torch.tensor(0, device="cpu"))
            else:
                self._filler.add(value, Target.of(tensor, key))

    def _read(self, source: Unread) -> torch.Tensor:
        tensor = self._allocator.one(source.entry, source.layout.shape)
        self._filler.read_now(source, tensor)
        return tensor

    def _load(self, module: Module, prefix: str, state: _State) -> None:
        verdict = self._verdict
        lists = verdict.missing, verdict.unexpected, verdict.faults
        arguments: tuple[Any, ...] = _ReadOnUse(state, self._read), prefix, {}, True, *lists
        hooks = list(getattr(module, _PRE_HOOKS).values())
        is_usual = _loads_as_usual(module)
        if hooks and is_usual:
            self._filler.flush()  # they may look at what was loaded before them
            while hooks:
                hooks.pop(0)(*arguments)
            if not (self._has_run_code or self._filler.has_written):
                self._refuse_early(module, prefix, dict(state), Verdict(), hooks_ran=True)
        if is_usual and self._is_plain(module, prefix, state):
            self._add(self._match(module, prefix, state, verdict))
        else:
            self._filler.flush()
            for name in saved_tensors(module) if self._meta.device is not None else ():
                if prefix + name in state:
                    self._meta.give(module, name)
            replaced = self._replace_hooks(module, hooks)
            module._load_from_state_dict(*arguments)
            self._scope.end(replaced)
            self._has_run_code = True
        view = weakref.ref(arguments[0])
        del arguments
        state = state if view() is None else dict(state)  # a hook has kept it for later
        for child in _children(module, prefix, state):
            state.clear()
            self._load(*child)
        for hook in list(module._load_state_dict_post_hooks.values()):
            self._filler.flush()
            self._has_run_code = True
            if hook(module, _IncompatibleKeys(verdict.missing, verdict.unexpected)) is not None:
                raise AssertionError("a load_state_dict post-hook must change incompatible_keys in place, not return")

    def _replace_hooks(self, module: Module, hooks: list[_Hook]) -> object:
        """Until the result is ended, torch's code runs those, and then has each copy checked and made possible."""
        attributes = vars(module)
        original = self._scope.hold(partial(attributes.__setitem__, _PRE_HOOKS), attributes.get, _PRE_HOOKS)
        attributes[_PRE_HOOKS] = dict(enumerate([*hooks, partial(self._before_copies, module)]))
        return original

    def _before_copies(self, module: Module, given: MutableMapping[str, Any], prefix: str, *_: object) -> None:
        state = given.state if isinstance(given, _ReadOnUse) else given
        for name, tensor in saved_tensors(module).items():
            if (key := prefix + name) not in state or is_lazy(tensor):
                continue
            if fault := self._fault(state[key], tensor, key):
                if not (self._has_run_code or self._filler.has_written):
                    Verdict(faults=[f"tensor {key!r} {fault}"]).require_fit(False)
                self._verdict.faults.append(f"tensor {key!r} {fault}")
                state[key] = tensor  # which leaves it as it is
                continue
            if tensor.is_meta and state[key] is not tensor:
                tensor = self._meta.give(module, name)
            if is_distributed(tensor) and not is_distributed(state[key]):
                state[key] = as_shard(state[key], tensor, key, self._read)

    def _load_by_override(self, sources: dict[str, Unread]) -> None:
        """A module with its own load_state_dict is one module, and gets the whole checkpoint."""
        state = {key: self._read(source) for key, source in sources.items()}
        named = self._named(saved_tensors)
        by_tensor = {id(tensor): state[key] for key, tensor in named.items() if key in state}
        state = {key: by_tensor[id(tensor)] for key, tensor in named.items() if id(tensor) in by_tensor} | state
        for module in self._root.modules():
            self._replace_hooks(module, list(getattr(module, _PRE_HOOKS).values()))
        self._has_run_code = True
        result = self._root.load_state_dict(state, **({} if self._strict else {"strict": False}))
        self._verdict.missing += getattr(result, "missing_keys", ())
        self._verdict.unexpected += getattr(result, "unexpected_keys", ())
