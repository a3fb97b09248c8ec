"""Load a library beside another library's graph capture, which a first call into the driver could ruin."""

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, gate_of, pass_gate
from accelrt._core.status cimport Status
from accelrt.raw cimport CU_STREAM_CAPTURE_MODE_RELAXED, CUstreamCaptureMode


def in_relaxed_mode(function, /, *arguments):
    """The driver must be loaded. Before cuInit it refuses the change, and there can be no capture."""
    cdef CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED
    cdef Status status
    with nogil:
        status = pass_gate(gate_of(CUDA_RUNTIME)) or vendor.cuThreadExchangeStreamCaptureMode(&mode)
    try:
        return function(*arguments)
    finally:
        if status == 0:
            with nogil:
                vendor.cuThreadExchangeStreamCaptureMode(&mode)
