"""vLLM's default loader chooses the files, their order and the tensors. accelrt has their bytes ready."""

import inspect
import logging
from collections.abc import Iterator
from copy import copy
from typing import Any

import torch
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

_AHEAD, _TO_DEVICE = "accelrt_ahead_bytes", "accelrt_to_device"

# Neither method is public. A change must show when the plug-in is registered, and never as a load that bypasses it.
inspect.signature(DefaultModelLoader._get_weights_iterator).bind("self", "source")
inspect.signature(DefaultModelLoader._prepare_weights).bind("self", "path", "subfolder", "revision", "pt", "patterns")


class Loader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        load_config = copy(load_config)
        load_config.load_format = "auto"  # vLLM's search for the files refuses a format that it does not know
        options = {}
        if isinstance(extra := load_config.model_loader_extra_config, dict):  # vLLM refuses anything else
            options = {key: extra[key] for key in extra if str(key).startswith("accelrt")}
            load_config.model_loader_extra_config = {key: extra[key] for key in extra if key not in options}
        if unknown := sorted(options.keys() - {_AHEAD, _TO_DEVICE}):
            raise ValueError(f"accelrt's loader takes {_AHEAD} and {_TO_DEVICE}, but not {', '.join(unknown)}")
        self._ahead_bytes, self._to_device = options.get(_AHEAD, 1 << 30), options.get(_TO_DEVICE, False)
        if type(self._ahead_bytes) is not int or self._ahead_bytes < 0:
            raise ValueError(f"{_AHEAD} must be a whole number of bytes, not {self._ahead_bytes!r}")
        if type(self._to_device) is not bool:
            raise ValueError(f"{_TO_DEVICE} must be true or false, not {self._to_device!r}")
        if self._to_device and (str(load_config.device) == "cpu" or not torch.cuda.is_available()):
            raise ValueError(f"{_TO_DEVICE} needs a GPU as the load device")
        super().__init__(load_config)

    def _prepare_weights(self, *arguments: Any, **options: Any) -> Any:
        found = super()._prepare_weights(*arguments, **options)
        _folder, self._files, self._are_safetensors, *_index = found
        return found

    def _get_weights_iterator(self, source: Any) -> Iterator[tuple[str, torch.Tensor]]:
        from accelrt.vllm._read_ahead import on_device, paged_in

        weights: Iterator[tuple[str, torch.Tensor]] = super()._get_weights_iterator(source)
        strategy = self.load_config.safetensors_load_strategy
        if not self._are_safetensors or strategy in ("eager", "torchao"):
            cause = f"is loaded by the strategy {strategy}" if self._are_safetensors else "is not safetensors"
            logging.getLogger("accelrt").warning("%s %s, so vLLM reads it", source.model_or_path, cause)
            return weights
        if self._to_device:
            return on_device(weights, self._files, source.prefix, self._ahead_bytes)
        return paged_in(weights, self._ahead_bytes)
