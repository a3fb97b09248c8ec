# Modules, tensor maps, kernels and graphs, for a C caller.

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from accelrt._core.dtypes cimport FLOAT32, DType, dtype_of_dlpack
from accelrt._core.status cimport BAD_DTYPE, BAD_REQUEST, NO_SUCH_DEVICE, NULL_POINTER, refused
from accelrt.cuda cimport _context, _graph, _kernel, _module
from accelrt.cuda._memory cimport give_to_c
from accelrt.cuda._order.stream_steps cimport StreamState
from accelrt.cuda._tensor_map cimport MAP_RANK, Tiling, encode_map, map_type_of, size_code
from accelrt.raw cimport CU_TENSOR_MAP_DATA_TYPE_TFLOAT32


cdef module_t module_from(object module) except NULL:
    return <module_t>state_of(module, _module.Module)


cdef int64_t module_variable(module_t module, const char* name, void** ptr, int64_t* nbytes) noexcept nogil:
    if name == NULL or ptr == NULL or nbytes == NULL:
        return refused(NULL_POINTER)
    return _module.find_variable(<_module.ModuleState*>module, name, ptr, nbytes)


cdef int64_t tensor_map_encode(const tiling_t* tiling, void* map) noexcept nogil:
    cdef Tiling own
    cdef int axis
    if tiling == NULL or map == NULL:
        return refused(NULL_POINTER)
    if tiling.struct_size != sizeof(tiling_t):  # the only size that there has been
        return refused(BAD_REQUEST)
    cdef DType dtype = dtype_of_dlpack(tiling.dtype_code, tiling.dtype_bits)
    cdef _context.ContextState* context = _context.existing_context(tiling.device)
    if context == NULL:
        return refused(NO_SUCH_DEVICE)
    if map_type_of(dtype) < 0 or (tiling.tf32 and dtype != FLOAT32):
        return refused(BAD_DTYPE)
    memset(&own, 0, sizeof(own))
    own.address, own.rank, own.itemsize = tiling.ptr, tiling.ndim, tiling.dtype_bits // 8
    own.type = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 if tiling.tf32 else map_type_of(dtype)
    own.swizzle, own.promotion = size_code(tiling.swizzle, 32), size_code(tiling.l2_promotion, 64)
    own.fills_nan = tiling.pads_with_nan != 0
    for axis in range(<int>MAP_RANK):
        own.shape[axis], own.strides[axis] = tiling.shape[axis], tiling.strides[axis]
        own.box[axis], own.steps[axis] = tiling.box[axis], tiling.element_strides[axis] or 1
    return encode_map(context, &own, map)


cdef kernel_t kernel_from(object kernel) except NULL:
    cdef kernel_t state = <kernel_t>state_of(kernel, _kernel.Kernel)
    hand_to_c(kernel, NULL)
    return state


cdef int64_t kernel_launch(
    kernel_t kernel, stream_t stream, const unsigned int* grid, const unsigned int* block, unsigned int shared_memory,
    void** arguments
) noexcept nogil:
    cdef launch_t launch
    if grid == NULL or block == NULL:
        return refused(NULL_POINTER)
    memset(&launch, 0, sizeof(launch))
    memcpy(launch.grid, grid, sizeof(launch.grid))
    memcpy(launch.block, block, sizeof(launch.block))
    launch.struct_size, launch.shared_memory = sizeof(launch), shared_memory
    return kernel_launch_with(kernel, stream, &launch, arguments)


cdef int64_t kernel_launch_with(
    kernel_t kernel, stream_t stream, const launch_t* launch, void** arguments
) noexcept nogil:
    cdef _kernel.Geometry geometry
    if launch == NULL or stream == NULL:
        return refused(NULL_POINTER)
    if launch.struct_size != sizeof(launch_t) or launch.flags & ~(LAUNCH_COOPERATIVE | LAUNCH_PROGRAMMATIC):
        return refused(BAD_REQUEST)
    memcpy(geometry.grid, launch.grid, sizeof(geometry.grid))
    memcpy(geometry.block, launch.block, sizeof(geometry.block))
    memcpy(geometry.cluster, launch.cluster, sizeof(geometry.cluster))
    geometry.shared, geometry.flags = launch.shared_memory, launch.flags
    if launch.cluster[0] | launch.cluster[1] | launch.cluster[2]:
        geometry.flags |= _kernel.CLUSTERED
    return _kernel.kernel_launch(
        <_kernel.KernelState*>kernel, <StreamState*>stream, &geometry, arguments, launch.scratch
    ) or hold_if_captured(kernel, <StreamState*>stream)


cdef int64_t kernel_occupancy(kernel_t kernel, int threads, unsigned int shared_memory) noexcept nogil:
    return _kernel.kernel_occupancy(<_kernel.KernelState*>kernel, threads, shared_memory)


cdef int64_t kernel_scratch_bytes(kernel_t kernel) noexcept nogil:
    cdef const _kernel.KernelState* state = <_kernel.KernelState*>kernel
    return state.scratch_bytes * state.preset.cluster[0]


cdef graph_t graph_from(object graph) except NULL:
    cdef graph_t state = <graph_t>state_of(graph, _graph.Graph)
    (<_graph.Graph>graph).is_in_c = True
    for contents in (<_graph.Graph>graph).holdings or ():
        give_to_c((<_graph.Contents>contents).bundle.memories)
    return state


cdef int64_t graph_launch(graph_t graph, stream_t stream) noexcept nogil:
    return _graph.graph_launch(<_graph.GraphState*>graph, <StreamState*>stream, 0)


cdef int graph_update(object graph, object stream, enqueue_t enqueue, void* data) except -1:
    cdef int64_t status
    graph_from(graph)
    stream_from(stream)
    if enqueue == NULL:
        check(refused(NULL_POINTER))
    with stream.capture(graph):
        with nogil:
            status = enqueue(data)
        if check(status):
            raise ValueError(f"enqueue returned the count {status}, which may have stopped a chain: it must return 0")
    return 0
