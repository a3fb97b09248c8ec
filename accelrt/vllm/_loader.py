"""vLLM finds the files and places the weights. accelrt reads them."""

import inspect
import logging
import time
from collections.abc import Iterator
from copy import copy
from typing import Any

import torch
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.model_executor.model_loader.ep_weight_filter import should_skip_weight
from vllm.model_executor.model_loader.weight_utils import (
    _natural_sort_key,
    filter_safetensors_files_by_weight_name,
    record_checkpoint_files,
)

# Neither method is public. A change must show when the plug-in is registered, and never as a load that bypasses it.
inspect.signature(DefaultModelLoader._get_weights_iterator).bind("self", "source")
inspect.signature(DefaultModelLoader._prepare_weights).bind("self", "path", "subfolder", "revision", "pt", "patterns")


class Loader(DefaultModelLoader):  # type: ignore[misc]
    counter_before_loading_weights = 0.0

    def __init__(self, load_config: Any) -> None:
        load_config = copy(load_config)
        load_config.load_format = "auto"  # vLLM's search for the files refuses a format that it does not know
        super().__init__(load_config)

    def _get_weights_iterator(self, source: Any) -> Iterator[tuple[str, torch.Tensor]]:
        _folder, files, are_safetensors, *_index = self._prepare_weights(
            source.model_or_path,
            source.subfolder,
            source.revision,
            source.fall_back_to_pt,
            source.allow_patterns_overrides,
        )
        if not are_safetensors or self.load_config.safetensors_load_strategy == "torchao":
            logging.getLogger("accelrt").warning("%s is not plain safetensors, so vLLM reads it", source.model_or_path)
            yield from super()._get_weights_iterator(source)
            return
        if source.is_unused_weight is not None:
            files = filter_safetensors_files_by_weight_name(files, source.is_unused_weight)
        if self.load_config.release_weight_page_cache:
            record_checkpoint_files(files)
        self.counter_before_loading_weights = self.counter_before_loading_weights or time.perf_counter()
        for file in sorted(files, key=_natural_sort_key):  # one by one, since vLLM lets two files have one name
            for name, tensor in self._read(file):
                yield source.prefix + name, tensor

    def _read(self, file: str) -> Iterator[tuple[str, torch.Tensor]]:
        from accelrt import safetensors

        keys = [name for name in safetensors.inspect(file) if not should_skip_weight(name, self.local_expert_ids)]
        on_gpu = str(self.load_config.device) != "cpu" and torch.cuda.is_available()
        # Every rank reads every file, so they share one read of the disk through the page cache.
        has_peers = torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1
        device = torch.cuda.current_device() if on_gpu else None
        return safetensors.iterate(file, device, "torch", keys=keys, cached=has_peers)
