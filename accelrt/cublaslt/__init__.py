"""cuBLASLt: linear layers with their bias, activation and residual fused. Blas.linear prepares one."""

from accelrt._core.loader import load as _load
from accelrt.cublas._linear import Linear

__all__ = ["Linear", "version"]


def version() -> tuple[int, ...]:
    """cuBLASLt's (major, minor, patch). It needs no device."""
    return _load("cublaslt").version
