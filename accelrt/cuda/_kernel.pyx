"""Kernels: load PTX or a CUBIN, declare the argument types once, and launch."""

cimport cython
from cpython.object cimport PyTypeObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.limits cimport UINT_MAX
from libc.stdint cimport int64_t, uintptr_t

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.dtypes cimport OPAQUE, dtype_facts, dtype_from, dtype_name
from accelrt._core.resource cimport CUDA_RUNTIME, enter, leave
from accelrt._core.span cimport HOST, READABLE, WRITABLE, Span
from accelrt._core.status cimport BAD_LAUNCH, NO_SUCH_DEVICE, check, is_vendor_code, refused
from accelrt.cuda._array cimport Array
from accelrt.cuda._context cimport ContextState, activate, activate_relaxed, primary_context, restore
from accelrt.cuda._driver cimport Device
from accelrt.cuda._memory cimport Memory, handle_keeper
from accelrt.cuda._operand cimport address_for_kernels, require_device, take_operand
from accelrt.cuda._order.ledger cimport Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.stream_steps cimport stream_enter, stream_leave
from accelrt.cuda._order.work cimport Work, add_holdings, begin_operands, end_operands, enqueue
from accelrt.raw cimport (
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    CU_JIT_ERROR_LOG_BUFFER,
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    CUDA_ERROR_INVALID_VALUE,
    CUDA_ERROR_NOT_FOUND,
    CUjit_option,
    CUmodule,
    CUstream,
)

from accelrt.errors import CudaError, Unsupported

include "kernel_scalars.pxi"


cdef extern from "Python.h":
    ctypedef void* PyCFunction
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc
    enum:
        METH_FASTCALL
        METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject* owner, PyMethodDef* method)
    void PyType_Modified(PyTypeObject* owner)

cdef enum:
    LOG_BYTES = 4096


cdef Status unload_module(void* module) noexcept nogil:
    return vendor.cuModuleUnload(<CUmodule>module)


cdef Status load_module(CUmodule* module, const char* image, char* log) noexcept nogil:
    cdef CUjit_option[2] options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    cdef void* values[2]
    values[0], values[1] = log, <void*><uintptr_t>LOG_BYTES
    return vendor.cuModuleLoadDataEx(module, image, 2, options, values)


cdef str advice_on_loading(str failure, device):
    """For code that is right in itself, and does not suit this device or this driver."""
    causes = {
        "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the PTX is from a compiler that is newer than the driver",
        "CUDA_ERROR_NO_BINARY_FOR_GPU": "the code is for another architecture",
        "CUDA_ERROR_INVALID_PTX": "the PTX is wrong, or is for a later architecture",
        "CUDA_ERROR_JIT_COMPILER_NOT_FOUND": "the driver has no compiler for PTX",
        "CUDA_ERROR_JIT_COMPILATION_DISABLED": "the driver's compiler for PTX is turned off",
    }
    if failure not in causes:
        return ""
    major, minor = device.compute_capability
    return f'{causes[failure]}: pass nvrtc.compile(source, arch="sm_{major}{minor}").cubin, which suits this device'


cdef Status learn_limits(KernelState* kernel) noexcept nogil:
    """A kernel gets the device's whole shared memory only if it asks beforehand."""
    cdef int fixed = 0
    cdef Status status = vendor.cuFuncGetAttribute(
        &kernel.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel.handle
    ) or vendor.cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.handle)
    kernel.max_shared -= fixed
    return status or vendor.cuFuncSetAttribute(
        kernel.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.max_shared
    )


cdef inline bint within(const unsigned int* extents, const int* limits) noexcept nogil:
    # Zero wraps round to the largest value.
    return (
        extents[0] - 1 < <unsigned int>limits[0]
        and extents[1] - 1 < <unsigned int>limits[1]
        and extents[2] - 1 < <unsigned int>limits[2]
    )


cdef inline bint fits(const KernelState* kernel, const Geometry* geometry) noexcept nogil:
    return (
        within(geometry.grid, kernel.max_grid)
        and within(geometry.block, kernel.max_block)
        and <int64_t>geometry.block[0] * geometry.block[1] * geometry.block[2] <= kernel.max_threads
        and geometry.shared <= <unsigned int>kernel.max_shared
    )


cdef inline Status launch_on(
    CUstream stream, CUfunction kernel, const Geometry* shape, void** addresses
) noexcept nogil:
    cdef const unsigned int* grid = shape.grid
    cdef const unsigned int* block = shape.block
    return vendor.cuLaunchKernel(
        kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2], shape.shared, stream, addresses, NULL
    )


cdef Status launch_step(const Work* work, void* details) noexcept nogil:
    """For a caller that has checked the launch, and holds the kernel's module."""
    cdef Launch* launch = <Launch*>details
    return launch_on(work.stream.handle, launch.function, &launch.geometry, launch.addresses)


cdef Status kernel_launch(
    KernelState* kernel, StreamState* stream, const Geometry* geometry, void** addresses
) noexcept nogil:
    if not fits(kernel, geometry):
        return refused(BAD_LAUNCH)
    if stream.context.device != kernel.device:
        return refused(NO_SUCH_DEVICE)
    cdef Status status = enter(&kernel.resource)
    if status < 0:
        return status
    cdef Status token = 0
    status = stream_enter(stream, &token)
    if status == 0:
        status = stream_leave(stream, token, launch_on(stream.handle, kernel.handle, geometry, addresses))
    return leave(&kernel.resource, status)


cdef inline unsigned int as_extent(object value, str name) except? 0:
    return <unsigned int>min(as_count(value, name), <int64_t>UINT_MAX)


cdef inline int read_extents(object value, unsigned int* extents, str name) except -1:
    cdef Py_ssize_t axis
    extents[1] = extents[2] = 1
    if not isinstance(value, (tuple, list)):
        extents[0] = as_extent(value, name)
    elif 1 <= len(value) <= 3:
        for axis in range(len(value)):
            extents[axis] = as_extent(value[axis], name)
    else:
        raise ValueError(f"{name} must have one to three extents, not {len(value)}")
    return 0


cdef inline int pack_pointer(
    Operands* operands, const Parameter* parameter, object source, Value* value, int device, str name
) except -1:
    cdef Span span
    if source is None:
        value.words[0] = 0
        return 0
    take_operand(operands, source, &span, WRITABLE if parameter.written else READABLE, name)
    if span.device != HOST:
        require_device(&span, device, name)
    elif type(source) is not Array:
        span.ptr = address_for_kernels(&span, operands.stream.context, name)
    if parameter.dtype != OPAQUE:
        if span.dtype != parameter.dtype:
            raise TypeError(f"{name} must be an array of {dtype_name(parameter.dtype)}, not {dtype_name(span.dtype)}")
        if <uintptr_t>span.ptr & (dtype_facts[<int>span.dtype].itemsize - 1):
            raise ValueError(f"{name} is not aligned to its elements")
    value.words[0] = <uintptr_t>span.ptr
    return 0


@cython.final
cdef class Kernel(Handle):
    """Kernel(code, name, signature, device=0)\n--\n
    The function `name` in PTX or a CUBIN, with its argument types.

    `signature` lists them, as in "float32, const float32*, float32*, int64". A pointer takes an array of
    its dtype, on the device or pinned, or None; void* takes any dtype; only const takes a read-only one.
    """

    def __init__(self, code, str name, signature, device=0):
        from accelrt.cuda import _image, _signature

        parameters = _signature.parse(signature)
        image = _image.checked(code)
        if "\0" in name:
            raise ValueError("name holds a NUL character")
        cdef ContextState* context = primary_context(device)
        cdef Device target = Device(context.device)
        self.begin(&self.state.resource, CUDA_RUNTIME, NULL, NULL)
        self.name, self.signature = name, signature
        self.labels = tuple([f"argument {number} of {name}" for number in range(1, len(parameters) + 1)])
        self.state.device, self.state.count = context.device, len(parameters)
        for index, (dtype, pointer, const) in enumerate(parameters):
            self.state.parameters[index] = Parameter(dtype_from(dtype) if dtype else OPAQUE, pointer, not const)
        for axis, letter in enumerate("xyz"):
            self.state.max_grid[axis] = target.attribute(f"max_grid_dim_{letter}")
            self.state.max_block[axis] = target.attribute(f"max_block_dim_{letter}")
        self.state.max_shared = target.attribute("max_shared_memory_per_block_optin")
        keeper = handle_keeper(context, unload_module)
        self.find(image, keeper)
        self.compare_with_driver()
        self.own((keeper,))

    cdef int find(self, bytes image, object keeper) except -1:
        cdef Memory module = keeper
        cdef bytes encoded = self.name.encode()
        cdef const char* name = encoded
        cdef const char* code = image
        cdef char[<int>LOG_BYTES + 1] log
        cdef Status status
        log[0] = log[<int>LOG_BYTES] = 0
        with nogil:
            status = activate_relaxed(module.context)
            if status >= 0:
                status = restore(
                    status,
                    load_module(<CUmodule*>&module.ptr, code, log)
                    or vendor.cuModuleGetFunction(&self.state.handle, <CUmodule>module.ptr, name)
                    or learn_limits(&self.state),
                )
        try:
            check(status)
        except CudaError as error:
            detail = (<char*>log).decode("utf-8", "replace").strip() or error.detail
            if error.code == CUDA_ERROR_NOT_FOUND and module.ptr != NULL:
                detail = f"the code has no kernel {self.name!r}; declare it extern \"C\", or pass its lowered name"
            elif advice := advice_on_loading(error.name, Device(self.state.device)):
                detail = f"{detail}; {advice}" if detail else advice
            raise CudaError(error.function, error.code, error.name, detail) from None
        return 0

    cdef int compare_with_driver(self) except -1:
        cdef ContextState* context = primary_context(self.state.device)
        cdef size_t index = 0, offset = 0, size = 0
        cdef Status status
        cdef Parameter* parameter
        actual, declared = [], []
        for index in range(<size_t>MAX_OPERANDS):
            with nogil:
                status = activate(context)
                if status >= 0:
                    status = restore(status, vendor.cuFuncGetParamInfo(self.state.handle, index, &offset, &size))
            if is_vendor_code(status, CUDA_ERROR_INVALID_VALUE):
                break
            try:
                check(status)
            except Unsupported:  # drivers before 12.4 cannot tell
                return 0
            actual.append(size)
        for index in range(<size_t>self.state.count):
            parameter = &self.state.parameters[index]
            declared.append(sizeof(void*) if parameter.pointer else dtype_facts[<int>parameter.dtype].itemsize)
        if actual != declared:
            raise TypeError(
                f"signature {self.signature!r} has arguments of {declared} bytes, but {self.name} takes {actual}"
            )
        return 0

    cdef int pack(self, Operands* operands, Launch* launch, PyObject** given, Py_ssize_t count, shared) except -1:
        """`given` is the grid, the block and then the kernel's own arguments."""
        cdef KernelState* state = &self.state
        cdef int index, device = operands.stream.context.device
        cdef PyObject** labels = PySequence_Fast_ITEMS(self.labels)
        self.require_open()
        add_holdings(operands, self.owned())
        if device != state.device:
            raise ValueError(f"stream is on device {device}, but the kernel is on device {state.device}")
        if count - 2 != state.count:
            raise TypeError(f"{self.name} takes {state.count} arguments ({self.signature}), not {count - 2}")
        launch.function = state.handle
        read_extents(<object>given[0], launch.geometry.grid, "grid")
        read_extents(<object>given[1], launch.geometry.block, "block")
        launch.geometry.shared = as_extent(shared, "shared_memory")
        if not fits(state, &launch.geometry):
            raise ValueError(
                f"grid {<object>given[0]}, block {<object>given[1]} and shared_memory {shared} are outside the limits "
                f"of {self.name}: grid 1 to {tuple(state.max_grid)}, block 1 to {tuple(state.max_block)} with "
                f"{state.max_threads} threads in all, and {state.max_shared} bytes"
            )
        for index in range(state.count):
            launch.addresses[index] = &launch.values[index]
            if state.parameters[index].pointer:
                pack_pointer(
                    operands, &state.parameters[index], <object>given[2 + index], &launch.values[index], device,
                    <str>labels[index],
                )
            else:
                pack_scalar(
                    <object>given[2 + index], state.parameters[index].dtype, &launch.values[index], <str>labels[index]
                )
        return 0

    @property
    def device(self):
        """Its device's ordinal."""
        return self.state.device

    @property
    def max_threads_per_block(self):
        """The largest block that it can be launched with."""
        return self.state.max_threads

    @property
    def max_shared_memory(self):
        """The most dynamic shared memory that it can be launched with, in bytes."""
        return self.state.max_shared

    def __repr__(self):
        return f"<accelrt.cuda.Kernel {self.name}({self.signature})>"


cdef object launch_method(Kernel kernel, PyObject** given, Py_ssize_t count, PyObject* keywords):
    cdef Launch launch
    if count < 3 or (keywords != NULL and <tuple>keywords not in ((), ("shared_memory",))):
        raise TypeError("launch takes (stream, grid, block, *arguments), and the keyword shared_memory")
    shared = <object>given[count] if keywords != NULL and <tuple>keywords else 0
    cdef Ledger ledger = as_ledger(<object>given[0], kernel.state.device)
    cdef Operands operands
    begin_operands(&operands, &ledger.state)
    try:
        kernel.pack(&operands, &launch, given + 1, count - 1, shared)
        enqueue(&operands, &ledger.state.resource, launch_step, &launch)
    finally:
        end_operands(&operands)


# Cython would gather *arguments into two tuples on each call, so this method is declared by hand.
cdef PyMethodDef LAUNCH = PyMethodDef(
    b"launch",
    <PyCFunction><void*>launch_method,
    METH_FASTCALL | METH_KEYWORDS,
    b"launch($self, stream, grid, block, /, *arguments, shared_memory=0)\n--\n\n"
    b"Enqueue the kernel. `grid` and `block` are an int or a tuple; `shared_memory` is dynamic, in bytes.",
)
(<dict>(<PyTypeObject*>Kernel).tp_dict)["launch"] = PyDescr_NewMethod(<PyTypeObject*>Kernel, &LAUNCH)
PyType_Modified(<PyTypeObject*>Kernel)
