"""Modules. One image is loaded once on each device, so that all of its kernels see the same variables."""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core cimport vendor
from accelrt._core.dtypes cimport DType, dtype_facts, dtype_from, dtype_name
from accelrt._core.resource cimport CUDA_RUNTIME, enter, leave
from accelrt._core.status cimport NO_SUCH_VARIABLE, check, is_vendor_code, refused
from accelrt.cuda._array cimport array_over
from accelrt.cuda._context cimport activate_relaxed, primary_context, restore
from accelrt.cuda._driver cimport Device
from accelrt.cuda._memory cimport borrow_memory, handle_keeper
from accelrt.raw cimport (
    CU_JIT_ERROR_LOG_BUFFER,
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    CUDA_ERROR_NOT_FOUND,
    CUdeviceptr,
    CUjit_option,
)

from _weakref import ref

from accelrt._core.setup_lock import setup_lock
from accelrt.cuda import _image
from accelrt.errors import CudaError

cdef enum:
    LOG_BYTES = 4096

cdef dict loaded = {}  # weakly, the keeper of each module, by its device and its image


cdef Status unload_module(void* module) noexcept nogil:
    return vendor.cuModuleUnload(<CUmodule>module)


cdef Status load_with_log(CUmodule* module, const char* image, char* log) noexcept nogil:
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
    if failure == "CUDA_ERROR_INVALID_IMAGE":
        return "code must be PTX, a cubin or a fatbin; to name a file of one, pass a pathlib.Path"
    if failure not in causes:
        return ""
    major, minor = device.compute_capability
    return (
        f'{causes[failure]}: pass nvrtc.compile(source, arch="sm_{major}{minor}").cubin, which suits this device, '
        f"or the output of nvcc -cubin -arch=sm_{major}{minor}"
    )


cdef Memory load_image(ContextState* context, bytes image):
    cdef Memory keeper = handle_keeper(context, unload_module)
    cdef const char* code = image
    cdef char[<int>LOG_BYTES + 1] log
    cdef Status status
    log[0] = log[<int>LOG_BYTES] = 0
    keeper.nbytes = 1  # a plan finds by addresses which steps use the same memory, and this stands for its variables
    with nogil:
        status = activate_relaxed(context)
        if status >= 0:
            status = restore(status, load_with_log(<CUmodule*>&keeper.ptr, code, log))
    try:
        check(status)
    except CudaError as error:
        detail = (<char*>log).decode("utf-8", "replace").strip() or error.detail
        if advice := advice_on_loading(error.name, Device(context.device)):
            detail = f"{detail}; {advice}" if detail else advice
        raise CudaError(error.function, error.code, error.name, detail) from None
    return keeper


cdef Memory still_loaded(tuple key):
    reference = loaded.get(key)
    cdef Memory keeper = None if reference is None else reference()
    return None if keeper is None or keeper.is_dropped else keeper


cdef Memory keeper_of(ContextState* context, bytes image):
    """Compiling PTX can take seconds, so that is done without the lock."""
    key = context.device, image
    if (keeper := still_loaded(key)) is not None:
        return keeper
    fresh = load_image(context, image)
    with setup_lock():
        if (keeper := still_loaded(key)) is not None:
            return keeper
        loaded[key] = ref(fresh, lambda dead: loaded.pop(key, None) if loaded.get(key) is dead else None)
    return fresh


cdef Status find_variable(ModuleState* module, const char* name, void** address, int64_t* nbytes) noexcept nogil:
    cdef Status status = enter(&module.resource)
    if status < 0:
        return status
    status = activate_relaxed(module.context)
    if status >= 0:
        status = restore(
            status, vendor.cuModuleGetGlobal_v2(<CUdeviceptr*>address, <size_t*>nbytes, module.handle, name)
        )
    if is_vendor_code(status, CUDA_ERROR_NOT_FOUND):
        status = refused(NO_SUCH_VARIABLE)
    return leave(&module.resource, status)


cdef bytes as_symbol(str name):
    if "\0" in name:
        raise ValueError("name holds a NUL character")
    return name.encode()


@cython.final
cdef class Module(Handle):
    """Module(code, device=0)\n--\n
    PTX, a cubin or a fatbin on a device. Modules and kernels of the same code share its variables.

    Those keep their values for as long as a module, a kernel, a variable's array, a call or a graph refers to the code.
    """

    def __init__(self, code, device=0):
        image = _image.checked(code)
        cdef ContextState* context = primary_context(device)
        cdef Memory keeper = keeper_of(context, image)
        self.begin(&self.state.resource, CUDA_RUNTIME, NULL, NULL)
        self.state.context, self.state.handle = context, <CUmodule>keeper.ptr
        self.own((keeper,))

    cdef Memory keeper(self):
        self.require_open()
        return self.owned()[0]

    def kernel(self, str name, signature):
        """The Kernel of that name."""
        from accelrt.cuda._kernel import Kernel

        return Kernel(self, name, signature, self.device)

    def variable(self, str name, dtype):
        """A one-dimensional Array over a __device__ or __constant__ variable. Reading it waits for the kernels."""
        cdef DType element = dtype_from(dtype)
        cdef bytes symbol = as_symbol(name)
        cdef const char* key = symbol
        cdef void* address = NULL
        cdef int64_t nbytes = 0, itemsize = dtype_facts[<int>element].itemsize
        cdef Status status
        cdef Memory keeper = self.keeper()
        with nogil:
            status = find_variable(&self.state, key, &address, &nbytes)
        if status == refused(NO_SUCH_VARIABLE):
            raise ValueError(f"the code has no variable {name!r}; one in a namespace goes by its lowered name")
        check(status)
        if nbytes % itemsize or <uintptr_t>address % itemsize:
            raise ValueError(
                f"{name} has {nbytes} bytes at {<uintptr_t>address:#x}, which is no array of {dtype_name(element)}"
            )
        cdef Memory memory = borrow_memory(keeper.context, None, keeper, <char*>address, nbytes, keeper.device)
        keeper.stand_for([memory])
        return array_over(memory, memory.ptr, (nbytes // itemsize,), element)

    @property
    def device(self):
        """Its device's ordinal."""
        return self.keeper().device

    @property
    def handle(self):
        """The CUmodule, as an integer."""
        return <uintptr_t>self.keeper().ptr
