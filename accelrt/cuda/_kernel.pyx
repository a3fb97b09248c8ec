"""Kernels: declare the argument types once, and launch."""

cimport cython
from cpython.object cimport PyTypeObject
from libc.limits cimport INT_MAX
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.resource cimport CUDA_RUNTIME, enter, is_open, leave
from accelrt._core.status cimport CLOSED, NO_SUCH_DEVICE, NULL_POINTER, check, is_unsupported, is_vendor_code, refused
from accelrt.cuda._call cimport Call, new_call
from accelrt.cuda._context cimport activate, activate_relaxed, restore
from accelrt.cuda._driver cimport Device, as_ordinal
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._module cimport Module, as_symbol
from accelrt.cuda._order.ledger cimport Ledger
from accelrt.cuda._order.lookup cimport as_ledger
from accelrt.cuda._order.work cimport (
    Operands,
    Work,
    add_holdings,
    begin_operands,
    end_operands,
    enqueue,
    run_alone,
)
from accelrt.cuda._stream cimport Stream, as_stream
from accelrt.raw cimport (
    CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    CUDA_ERROR_INVALID_VALUE,
    CUDA_ERROR_NOT_FOUND,
    CUmodule,
)

from accelrt.cuda import _signature
from accelrt.errors import CudaError, Unsupported

include "kernel_scalars.pxi"
include "kernel_arguments.pxi"
include "kernel_geometry.pxi"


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
    OLD_MAP_ALIGNMENT = 64

# `addresses` points to each value, and those follow it in memory.
cdef struct Launch:
    KernelState* kernel
    Geometry geometry
    void** addresses
    int64_t scratch_bytes  # that accelrt provides

cdef struct Room:
    void* addresses[<int>MAX_SLOTS]
    char values[<int>MAX_VALUE_BYTES + <int>VALUE_ALIGNMENT]

include "kernel_triton.pxi"


cdef Status learn_cluster(KernelState* kernel) noexcept nogil:
    cdef int* required = <int*>kernel.required_cluster
    cdef int must_be_set = 0
    cdef Status status = (
        vendor.cuFuncGetAttribute(&required[0], CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, kernel.handle)
        or vendor.cuFuncGetAttribute(&required[1], CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, kernel.handle)
        or vendor.cuFuncGetAttribute(&required[2], CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, kernel.handle)
        or vendor.cuFuncGetAttribute(&must_be_set, CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET, kernel.handle)
    )
    kernel.needs_cluster = must_be_set or required[0]
    return status or (allow_large_clusters(kernel) if product(kernel.required_cluster) > PORTABLE_CLUSTER else 0)


cdef Status learn_limits(KernelState* kernel) noexcept nogil:
    """A kernel gets the device's whole shared memory only if it asks beforehand."""
    cdef int fixed = 0
    cdef Status status = vendor.cuFuncGetAttribute(
        &kernel.max_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel.handle
    ) or vendor.cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.handle)
    kernel.max_shared -= fixed
    return (
        status
        or vendor.cuFuncSetAttribute(kernel.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.max_shared)
        or (learn_cluster(kernel) if kernel.has_clusters else 0)
    )


cdef Status launch_step(const Work* work, void* details) noexcept nogil:
    """For a caller that has checked the launch, and holds the kernel's module."""
    cdef Launch* launch = <Launch*>details
    if not is_open(&launch.kernel.resource):
        return refused(CLOSED)
    if launch.scratch_bytes and work.capture:
        return launch_in_capture(work, launch)
    return launch_on(launch.kernel, &launch.geometry, work.stream.handle, launch.addresses)


cdef Status kernel_launch(
    KernelState* kernel, StreamState* stream, Geometry* geometry, void** addresses, void* scratch
) noexcept nogil:
    """For a C caller, who gives the address of each argument that Triton does not add."""
    cdef (void*)[<int>MAX_SLOTS] extended
    cdef void* absent = NULL
    cdef int given = kernel.count - kernel.hidden_count
    cdef Status status = settle_geometry(kernel, geometry)
    if status < 0 or (addresses == NULL and given):
        return status or refused(NULL_POINTER)
    if stream.context.device != kernel.context.device:
        return refused(NO_SUCH_DEVICE)
    cdef Launch launch = Launch(kernel, geometry[0], addresses, 0)
    if kernel.of_triton:
        if kernel.scratch_bytes and (scratch == NULL or <uintptr_t>scratch % kernel.scratch_alignment):
            return refused(NOT_AS_COMPILED)
        if given:
            memcpy(extended, addresses, given * sizeof(void*))
        extended[given], extended[given + 1], launch.addresses = &scratch, &absent, extended
        status = check_multiples(kernel, extended)
    status = status or enter(&kernel.resource)
    return status or leave(&kernel.resource, run_alone(&stream.resource, stream, launch_step, &launch))


cdef Status kernel_occupancy(KernelState* kernel, int64_t threads, int64_t shared) noexcept nogil:
    """A count. For Triton's own block or shared memory, pass 0."""
    cdef int count = 0
    if kernel.of_triton:
        if threads not in (0, kernel.preset.block[0]) or shared not in (0, kernel.preset.shared):
            return refused(NOT_AS_COMPILED)
        threads, shared = kernel.preset.block[0], kernel.preset.shared
    if not (0 < threads <= kernel.max_threads and 0 <= shared <= kernel.max_shared):
        return refused(BAD_LAUNCH)
    cdef Status status = enter(&kernel.resource)
    if status < 0:
        return status
    status = activate(kernel.context)
    if status >= 0:
        status = restore(
            status, vendor.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, kernel.handle, <int>threads, shared)
        )
    return leave(&kernel.resource, status or count)


cdef tuple shorter_form(Kernel kernel, Py_ssize_t count):
    if not kernel.state.of_triton:
        raise TypeError(f"{kernel.name} takes {len(kernel.fields)} arguments ({kernel.signature}), not {count}")
    return kernel.forms[count]


cdef inline object take_launch(
    Kernel kernel, Operands* operands, Launch* launch, char* values, PyObject** given, Py_ssize_t count,
    PyObject* keywords, bint is_bound,
):
    """`given` is the grid, the block, the kernel's own arguments, and the values of the keywords.

    Keep the result until the operands have been held.
    """
    cdef KernelState* state = &kernel.state
    cdef int index, device = operands.stream.context.device
    kernel.require_open()
    add_holdings(operands, kernel.owned())
    if device != state.context.device:
        raise ValueError(f"stream is on device {device}, but the kernel is on device {state.context.device}")
    cdef tuple fields = kernel.fields if count - 2 == len(kernel.fields) else shorter_form(kernel, count - 2)
    cdef list kept = [] if kernel.has_members else None
    launch.kernel, launch.scratch_bytes = state, 0
    read_geometry(kernel, &launch.geometry, <object>given[0], <object>given[1], keywords, given + count)
    pack_fields(operands, fields, given + 2, values, kept)
    if state.of_triton:
        add_scratch(operands, launch, values, is_bound)
    for index in range(state.count):
        launch.addresses[index] = values + state.slots[index].offset
    return kept


cdef inline char* aligned(void* address) noexcept nogil:
    return <char*>address + -<uintptr_t>address % VALUE_ALIGNMENT


cdef list sizes_of(list parameters):
    return [parameter.size for parameter in _signature.passed(parameters)]


@cython.final
cdef class Kernel(Handle):
    """Kernel(code, name, signature, device=0)\n--\n
    The function `name` in PTX, a cubin or a fatbin, with its argument types.

    `signature` lists them, as in "float32, const float* x, {int64*, int32}, bytes[24], tensor_map". A pointer takes an
    array of its dtype, on the device or pinned, or None; void* takes any dtype; only const takes a read-only one.
    """

    def __init__(self, code, str name, signature, device=0):
        cdef list parameters = _signature.parse(signature)
        self.find(code if type(code) is Module and code.device == as_ordinal(device) else Module(code, device), name)
        self.signature = signature
        actual, declared = self.parameter_sizes(), sizes_of(parameters)
        if actual not in (None, declared):
            parameters = _signature.parse(signature, OLD_MAP_ALIGNMENT)
            if actual != sizes_of(parameters):
                self.close()
                raise TypeError(f"signature {signature!r} has arguments of {declared} bytes, but {name} takes {actual}")
        self.declare(parameters)

    @staticmethod
    def from_triton(compiled, device=0):
        """The kernel that triton.compile, or a JIT function's warmup, has made.

        Launch it with None as the block, and with the function's arguments. Those that are constexpr may be left out.
        An argument that breaks what the kernel was specialised on is refused.
        """
        from accelrt.cuda import _triton

        found = _triton.read(compiled)
        cdef Kernel kernel = Kernel.__new__(Kernel)
        cdef KernelState* state = &kernel.state
        kernel.find(Module(found.code, device), found.name)
        actual, expected = kernel.parameter_sizes(), sizes_of(found.parameters) + [sizeof(void*)] * TRITON_HIDDEN
        if actual not in (None, expected):
            raise Unsupported(f"this Triton gives {found.name} arguments of {actual} bytes, and not of {expected}")
        if found.shared_memory > state.max_shared or found.threads > state.max_threads:
            raise ValueError(
                f"{found.name} needs {found.threads} threads and {found.shared_memory} bytes of shared memory, "
                f"but can have {state.max_threads} and {state.max_shared} on this device"
            )
        kernel.signature = found.signature
        kernel.declare(found.parameters)
        kernel.forms = {len(form): tuple([kernel.fields[index] for index in form]) for form in found.forms}
        kernel.arrange = found.arrange
        for _ in range(TRITON_HIDDEN):
            add_slot(state, sizeof(void*), sizeof(void*), 1)
        state.of_triton, state.hidden_count = True, TRITON_HIDDEN
        state.scratch_bytes, state.scratch_alignment = found.scratch_bytes, found.scratch_alignment
        state.preset.block = [found.threads, 1, 1]
        state.preset.cluster = [found.cluster, 1, 1]
        state.preset.shared, state.preset.flags = found.shared_memory, CLUSTERED | SPREAD if found.cluster > 1 else 0
        state.preset.flags |= (COOPERATIVE if found.cooperative else 0) | (PROGRAMMATIC if found.programmatic else 0)
        return kernel

    cdef int find(self, object module, str name) except -1:
        cdef KernelState* state = &self.state
        cdef Memory keeper = (<Module>module).keeper()
        cdef Device target = Device(keeper.device)
        cdef bytes symbol = as_symbol(name)
        cdef const char* key = symbol
        cdef Status status
        if self.resource != NULL:
            raise TypeError("this Kernel is already initialised")
        state.context = keeper.context
        for axis, letter in enumerate("xyz"):
            state.max_grid[axis] = target.attribute(f"max_grid_dim_{letter}")
            state.max_block[axis] = target.attribute(f"max_block_dim_{letter}")
        state.max_shared = target.attribute("max_shared_memory_per_block_optin")
        state.has_clusters = target.attribute("cluster_launch")
        with nogil:
            status = activate_relaxed(state.context)
            if status >= 0:
                status = restore(
                    status, vendor.cuModuleGetFunction(&state.handle, <CUmodule>keeper.ptr, key) or learn_limits(state)
                )
        try:
            check(status)
        except CudaError as error:
            if error.code != CUDA_ERROR_NOT_FOUND:
                raise
            detail = f"the code has no kernel {name!r}; declare it extern \"C\", or pass its lowered name"
            raise CudaError(error.function, error.code, error.name, detail) from None
        self.begin(&state.resource, CUDA_RUNTIME, NULL, NULL)
        self.name, self.fields, self.forms = name, (), {}
        return self.own((keeper,))

    cdef list parameter_sizes(self):
        """None if the driver cannot tell, as before 12.4."""
        cdef size_t index, offset = 0, size = 0
        cdef Status status
        sizes = []
        for index in range(<size_t>MAX_SLOTS + 1):
            with nogil:
                status = activate(self.state.context)
                if status >= 0:
                    status = restore(status, vendor.cuFuncGetParamInfo(self.state.handle, index, &offset, &size))
            if is_vendor_code(status, CUDA_ERROR_INVALID_VALUE):
                break
            if is_unsupported(status):
                return None
            check(status)
            sizes.append(size)
        return sizes

    cdef int declare(self, list parameters) except -1:
        fields = []
        for number, parameter in enumerate(parameters, 1):
            label = f"argument {number} of {self.name}{f' ({parameter.name})' if parameter.name else ''}"
            fields.append(new_field(&self.state, parameter, label, -1))
            self.has_members |= parameter.kind in ("struct", "spread")
        self.fields = tuple(fields)
        return 0

    def occupancy(self, block=None, shared_memory=0):
        """How many such blocks one multiprocessor can run at once. A kernel from Triton needs no arguments."""
        cdef unsigned int[3] extents = [0, 0, 0]
        cdef int64_t shared = as_count(shared_memory, "shared_memory")
        cdef Status status
        self.require_open()
        if block is not None or not self.state.of_triton:
            read_extents(block, extents, "block")
        cdef int64_t threads = product(extents) if within(extents, self.state.max_block) else INT_MAX
        with nogil:
            status = kernel_occupancy(&self.state, threads, shared)
        if status == refused(BAD_LAUNCH):
            raise ValueError(
                f"block {block} and shared_memory {shared} are outside the limits of {self.name}: "
                f"1 to {self.state.max_threads} threads, and {self.state.max_shared} bytes"
            )
        return check(status)

    @property
    def device(self):
        """Its device's ordinal."""
        return 0 if self.state.context == NULL else self.state.context.device

    @property
    def handle(self):
        """The CUfunction, as an integer."""
        self.require_open()
        return <uintptr_t>self.state.handle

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


cdef inline int begin_method(Kernel kernel, Py_ssize_t count, str method) except -1:
    """Returns the kernel's device."""
    if count < 3:
        raise TypeError(f"{method} takes (stream, grid, block, *arguments)")
    return kernel.state.context.device if kernel.resource != NULL else <int>check(refused(CLOSED))


cdef object launch_method(Kernel kernel, PyObject** given, Py_ssize_t count, PyObject* keywords):
    cdef Launch launch
    cdef Room room
    cdef int device = begin_method(kernel, count, "launch")
    if needs_arranging(kernel, given, count, keywords):
        return call_arranged(kernel, "launch", given, count, keywords)
    cdef Ledger ledger = as_ledger(<object>given[0], device)
    cdef Operands operands
    launch.addresses = room.addresses
    begin_operands(&operands, &ledger.state)
    try:
        _kept = take_launch(kernel, &operands, &launch, aligned(room.values), given + 1, count - 1, keywords, False)
        enqueue(&operands, &ledger.state.resource, launch_step, &launch)
    finally:
        end_operands(&operands)


cdef Call bind_launch(Kernel kernel, Stream stream, const Operands* operands, const Launch* launch, const char* values):
    cdef const KernelState* state = &kernel.state
    cdef size_t size = sizeof(Launch) + state.count * sizeof(void*) + VALUE_ALIGNMENT + state.value_bytes
    cdef Call call = new_call(
        operands, stream, kernel, &stream.state.resource, launch_step, size, f"launch of {kernel.name}"
    )
    cdef Launch* bound = <Launch*>call.state.details
    cdef int index
    bound[0] = Launch(launch.kernel, launch.geometry, <void**>(bound + 1), launch.scratch_bytes)
    cdef char* own = <char*>memcpy(aligned(bound.addresses + state.count), values, state.value_bytes)
    for index in range(state.count):
        bound.addresses[index] = own + state.slots[index].offset
    return call


cdef object bind_method(Kernel kernel, PyObject** given, Py_ssize_t count, PyObject* keywords):
    cdef Launch launch
    cdef Room room
    cdef int device = begin_method(kernel, count, "bind")
    if needs_arranging(kernel, given, count, keywords):
        return call_arranged(kernel, "bind", given, count, keywords)
    cdef Stream stream = as_stream(<object>given[0], device)
    cdef Operands operands
    launch.addresses = room.addresses
    begin_operands(&operands, stream.state)
    try:
        _kept = take_launch(kernel, &operands, &launch, aligned(room.values), given + 1, count - 1, keywords, True)
        return bind_launch(kernel, stream, &operands, &launch, aligned(room.values))
    finally:
        end_operands(&operands)


# Cython would gather *arguments into two tuples on each call, so these methods are declared by hand.
cdef PyMethodDef LAUNCH = PyMethodDef(
    b"launch",
    <PyCFunction><void*>launch_method,
    METH_FASTCALL | METH_KEYWORDS,
    b"launch($self, stream, grid, block, /, *arguments, shared_memory=0, cluster=None, cooperative=False, "
    b"programmatic=False, **for_triton)\n--\n\n"
    b"Enqueue the kernel. `grid`, `block` and `cluster` are an int or a tuple; `shared_memory` is dynamic, in bytes.",
)
cdef PyMethodDef BIND = PyMethodDef(
    b"bind",
    <PyCFunction><void*>bind_method,
    METH_FASTCALL | METH_KEYWORDS,
    b"bind($self, stream, grid, block, /, *arguments, shared_memory=0, cluster=None, cooperative=False, "
    b"programmatic=False, **for_triton)\n--\n\n"
    b"Check a launch once, and give a Call whose execute() enqueues it.",
)
(<dict>(<PyTypeObject*>Kernel).tp_dict)["launch"] = PyDescr_NewMethod(<PyTypeObject*>Kernel, &LAUNCH)
(<dict>(<PyTypeObject*>Kernel).tp_dict)["bind"] = PyDescr_NewMethod(<PyTypeObject*>Kernel, &BIND)
PyType_Modified(<PyTypeObject*>Kernel)
