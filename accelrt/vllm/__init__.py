"""The plug-ins for vLLM: `--load-format accelrt`, and the KV offload back end `"fs_backend": "accelrt"`.

vLLM calls register() in each of its processes, so accelrt's CUDA and file modules are imported only on use.
"""

import logging
from collections.abc import Callable
from functools import cache

__all__ = ["register"]

_NAME = "accelrt"


def _register_loader() -> None:
    from vllm.model_executor.model_loader import register_model_loader

    from accelrt.vllm._loader import Loader

    register_model_loader(_NAME)(Loader)


def _register_offload() -> None:
    from vllm.v1.kv_offload.fs.factory import FSWorkerFactory

    FSWorkerFactory.register_backend(_NAME, "accelrt.vllm._offload", "Worker")


@cache
def _register_once() -> None:
    parts: dict[str, Callable[[], None]] = {"load format": _register_loader, "KV offload back end": _register_offload}
    faults = []
    for part, register_part in parts.items():
        try:
            register_part()
        except Exception as error:
            faults.append(f"its {part} is not available ({type(error).__name__}: {error})")
    if faults:
        message = "accelrt was written for vLLM 0.36, and with this vLLM %s. Nothing else is affected."
        logging.getLogger("accelrt").warning(message, " and ".join(faults))


def register() -> None:
    """Offer both plug-ins to vLLM. If its interfaces have changed, this logs one warning. It never raises."""
    _register_once()
