"""A cuDNN handle, from which operations are prepared."""

cimport cython
from libc.stdint cimport uint64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.resource cimport CUDA_RUNTIME, Resource
from accelrt._core.status cimport Status, check
from accelrt._core.threads cimport atomic_load, atomic_store
from accelrt.cuda._dispose cimport return_handle, take_handle
from accelrt.cuda._order.work cimport Section, section_enter, section_leave
from accelrt.cuda._stream cimport Stream, as_stream
from accelrt.cudnn._conv cimport prepare_conv
from accelrt.cudnn._operation cimport DnnHandle, DnnState, as_pair
from accelrt.cudnn._pool cimport prepare_pool
from accelrt.cudnn._rnn cimport prepare_rnn
from accelrt.raw cimport cudnnHandle_t

from accelrt._core.loader import load
import accelrt._core.precision  # inspect.signature finds a default only by its whole name

cdef uint64_t has_initialised = False


cdef Status destroy_handle(void* handle) noexcept nogil:
    return vendor.cudnnDestroy(<cudnnHandle_t>handle)


cdef Status destroy_dnn(Resource* resource) noexcept nogil:
    cdef DnnState* dnn = <DnnState*>resource
    return return_handle(dnn.section.stream.context, destroy_handle, "cuDNN dnn", dnn.handle)


cdef Status initialise_parts() noexcept nogil:
    """Otherwise each sub-library would do that at its first use, outside the relaxed mode. It fails if one is from
    another release."""
    if atomic_load(&has_initialised):
        return 0
    cdef Status status = (
        vendor.cudnnGraphVersionCheck()
        or vendor.cudnnOpsVersionCheck()
        or vendor.cudnnCnnVersionCheck()
        or vendor.cudnnAdvVersionCheck()
    )
    atomic_store(&has_initialised, status == 0)
    return status


@cython.final
cdef class Dnn(DnnHandle):
    """Dnn(stream)\n--\n
    A cuDNN handle that enqueues on one `stream`. Threads may share it, and its operations.

    Each method prepares an operation for one shape: it chooses the algorithm and allocates the workspace.
    """

    cdef object __weakref__

    def __init__(self, stream):
        cdef Section* section = &self.state.section
        cdef Status status
        load("cudnn")
        cdef Stream bound_to = as_stream(stream, 0)
        bound_to.refuse_preparing("a Dnn")
        self.begin(&section.resource, CUDA_RUNTIME, &bound_to.state.resource, destroy_dnn)
        self.stream, section.stream = bound_to, bound_to.state
        with nogil:
            self.state.handle = <cudnnHandle_t>take_handle(section.stream.context, destroy_handle)
            status = section_enter(section) or section_leave(
                section,
                initialise_parts()
                or (vendor.cudnnCreate(&self.state.handle) if self.state.handle == NULL else 0)
                or vendor.cudnnSetStream(self.state.handle, section.stream.handle),
            )
        check(status)

    @property
    def handle(self):
        """The cudnnHandle_t, as an integer. No other thread may use the Dnn while you use that."""
        self.require_open()
        return <uintptr_t>self.state.handle

    cdef int may_prepare(self) except -1:
        self.require_open()
        return self.stream.refuse_preparing("a cuDNN operation")

    def conv2d(
        self, x_shape, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, activation=None, *,
        math=accelrt._core.precision.Math.FP32,
    ):
        """Prepare a convolution as torch.nn.functional.conv2d does it, on inputs of shape (N, C, H, W).

        `activation` is None, "relu", "sigmoid" or "tanh". The dtype is that of `weight`. A weight or bias on the
        device is used in place, and one on the host is copied.
        """
        self.may_prepare()
        return prepare_conv(
            self, x_shape, weight, bias, as_pair(stride, 1, "stride"), as_pair(padding, 0, "padding"),
            as_pair(dilation, 1, "dilation"), groups, activation, math,
        )

    def pool2d(
        self, mode, x_shape, window, stride=None, padding=0, *, dtype="float32", math=accelrt._core.precision.Math.FP32,
    ):
        """Prepare a pooling: "max", "average" or "average_exclude_padding". `stride` is the window by default."""
        self.may_prepare()
        return prepare_pool(
            self, mode, x_shape, as_pair(window, 1, "window"),
            as_pair(window if stride is None else stride, 1, "stride"), as_pair(padding, 0, "padding"), dtype, math,
        )

    def rnn(
        self, cell, x_shape, weights, layers=1, bint bidirectional=False, algorithm="standard", *,
        bint batch_first=False, math=accelrt._core.precision.Math.FP32,
    ):
        """Prepare an "lstm" or a "gru" on inputs of shape (steps, batch, features).

        `weights` is the state_dict() of PyTorch's module, or any host or device arrays under its names or in its
        order; they are copied. `algorithm` "persistent_dynamic" needs NVRTC and takes no short sequences.
        """
        self.may_prepare()
        return prepare_rnn(self, cell, x_shape, weights, layers, bidirectional, algorithm, batch_first, math)
