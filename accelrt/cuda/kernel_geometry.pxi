# The grid, the block, the cluster and the other options of a launch: read them, check them, and tell the driver.

from libc.limits cimport UINT_MAX
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_count
from accelrt._core.status cimport BAD_CLUSTER, BAD_LAUNCH, NEEDS_HOPPER, NOT_AS_COMPILED, Status, check, refused
from accelrt._core.threads cimport atomic_load, atomic_store
from accelrt.raw cimport (
    CU_CLUSTER_SCHEDULING_POLICY_SPREAD,
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
    CUlaunchAttribute,
    CUlaunchAttributeID,
    CUlaunchAttributeValue,
    CUlaunchConfig,
    CUstream,
)

cdef enum:
    PORTABLE_CLUSTER = 8  # blocks; a larger one has to be allowed first
    LARGEST_CLUSTER = 16
    EXTENTS_BYTES = 12

cdef struct Attributes:
    CUlaunchAttribute items[4]
    uint64_t count  # which also aligns them


cdef inline int64_t product(const unsigned int* extents) noexcept nogil:
    return <int64_t>(<uint64_t>extents[0] * extents[1] * extents[2])


cdef inline bint within(const unsigned int* extents, const int* limits) noexcept nogil:
    return (
        extents[0] <= <unsigned int>limits[0]
        and extents[1] <= <unsigned int>limits[1]
        and extents[2] <= <unsigned int>limits[2]
    )


cdef Status apply_preset(const KernelState* kernel, Geometry* geometry) noexcept nogil:
    """Triton's grid counts clusters. What Triton has chosen may be left out, or be given as it is."""
    cdef const Geometry* preset = &kernel.preset
    if (
        (product(geometry.block) and memcmp(geometry.block, preset.block, EXTENTS_BYTES))
        or geometry.shared not in (0, preset.shared)
        or (geometry.flags & CLUSTERED and memcmp(geometry.cluster, preset.cluster, EXTENTS_BYTES))
    ):
        return refused(NOT_AS_COMPILED)
    memcpy(geometry.block, preset.block, EXTENTS_BYTES)
    memcpy(geometry.cluster, preset.cluster, EXTENTS_BYTES)
    geometry.shared = preset.shared
    geometry.grid[0] = <unsigned int>min(<int64_t>geometry.grid[0] * preset.cluster[0], <int64_t>UINT_MAX)
    geometry.flags = geometry.flags & ~CLUSTERED | preset.flags
    return 0


cdef Status check_cluster(const KernelState* kernel, const Geometry* geometry) noexcept nogil:
    cdef const unsigned int* required = kernel.required_cluster
    cdef const unsigned int* cluster = &geometry.cluster[0] if geometry.flags & CLUSTERED else required
    cdef int axis
    if geometry.flags & (CLUSTERED | PROGRAMMATIC) and not kernel.has_clusters:
        return refused(NEEDS_HOPPER)
    if not (geometry.flags & CLUSTERED or kernel.needs_cluster):
        return 0
    for axis in range(3):
        if not 1 <= cluster[axis] <= LARGEST_CLUSTER or geometry.grid[axis] % cluster[axis]:
            return refused(BAD_CLUSTER)
    if product(cluster) > LARGEST_CLUSTER or (required[0] and memcmp(cluster, required, EXTENTS_BYTES)):
        return refused(BAD_CLUSTER)
    return 0


cdef inline Status settle_geometry(const KernelState* kernel, Geometry* geometry) noexcept nogil:
    """Make it what the driver is given, and check it."""
    cdef Status status = apply_preset(kernel, geometry) if kernel.of_triton else 0
    if status < 0:
        return status
    if not (
        within(geometry.grid, kernel.max_grid)
        and within(geometry.block, kernel.max_block)
        and 0 < product(geometry.block) <= kernel.max_threads
        and geometry.shared <= <unsigned int>kernel.max_shared
    ):
        return refused(BAD_LAUNCH)
    return check_cluster(kernel, geometry) if geometry.flags or kernel.needs_cluster else 0


cdef Status allow_large_clusters(KernelState* kernel) noexcept nogil:
    if atomic_load(&kernel.allows_large_clusters):
        return 0
    cdef Status status = vendor.cuFuncSetAttribute(
        kernel.handle, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1
    )
    atomic_store(&kernel.allows_large_clusters, status == 0)
    return status


cdef CUlaunchAttributeValue* add_attribute(Attributes* attributes, CUlaunchAttributeID id) noexcept nogil:
    cdef CUlaunchAttribute* attribute = &attributes.items[attributes.count]
    memset(attribute, 0, sizeof(CUlaunchAttribute))
    attribute.id = id
    attributes.count += 1
    return &attribute.value


cdef Status launch_with_options(
    KernelState* kernel, const Geometry* geometry, CUstream stream, void** addresses
) noexcept nogil:
    cdef const unsigned int* grid = geometry.grid
    cdef const unsigned int* block = geometry.block
    cdef CUlaunchAttributeValue* value
    cdef Attributes attributes
    cdef Status status = 0
    attributes.count = 0
    if geometry.flags & PROGRAMMATIC:
        value = add_attribute(&attributes, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        value.programmaticStreamSerializationAllowed = True
    if geometry.flags & COOPERATIVE:
        add_attribute(&attributes, CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = True
    if geometry.flags & CLUSTERED:
        value = add_attribute(&attributes, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        memcpy(&value.clusterDim, geometry.cluster, EXTENTS_BYTES)
        status = allow_large_clusters(kernel) if product(geometry.cluster) > PORTABLE_CLUSTER else 0
    if geometry.flags & SPREAD:
        value = add_attribute(&attributes, CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
        value.clusterSchedulingPolicyPreference = CU_CLUSTER_SCHEDULING_POLICY_SPREAD
    cdef CUlaunchConfig config = CUlaunchConfig(
        grid[0], grid[1], grid[2], block[0], block[1], block[2], geometry.shared, stream, &attributes.items[0],
        <unsigned int>attributes.count,
    )
    return status or vendor.cuLaunchKernelEx(&config, kernel.handle, addresses, NULL)


cdef inline Status launch_on(
    KernelState* kernel, const Geometry* geometry, CUstream stream, void** addresses
) noexcept nogil:
    """The driver refuses a grid with no blocks, which an empty batch gives."""
    cdef const unsigned int* grid = geometry.grid
    cdef const unsigned int* block = geometry.block
    if grid[0] == 0 or grid[1] == 0 or grid[2] == 0:
        return 0
    if geometry.flags:
        return launch_with_options(kernel, geometry, stream, addresses)
    return vendor.cuLaunchKernel(
        kernel.handle, grid[0], grid[1], grid[2], block[0], block[1], block[2], geometry.shared, stream, addresses, NULL
    )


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


cdef int read_options(Geometry* geometry, tuple names, PyObject** values) except -1:
    cdef Py_ssize_t index
    for index in range(len(names)):
        name, value = <str>names[index], <object>values[index]
        if name == "shared_memory":
            geometry.shared = as_extent(value, name)
        elif name == "cluster":
            if value is not None:
                read_extents(value, geometry.cluster, name)
                geometry.flags |= CLUSTERED
        elif name in ("cooperative", "programmatic"):
            geometry.flags |= (COOPERATIVE if name == "cooperative" else PROGRAMMATIC) if value else 0
        else:
            raise TypeError(f"the keywords are shared_memory, cluster, cooperative and programmatic; not {name}")
    return 0


cdef int refuse_geometry(Kernel kernel, const Geometry* geometry, Status status, grid, block) except -1:
    cdef const KernelState* state = &kernel.state
    if status == refused(BAD_LAUNCH):
        raise ValueError(
            f"grid {grid}, block {block} and shared_memory {geometry.shared} are outside the limits of {kernel.name}: "
            f"grid 0 to {tuple(state.max_grid)}, block 1 to {tuple(state.max_block)} with {state.max_threads} threads "
            f"in all, and {state.max_shared} bytes"
        )
    if status == refused(NOT_AS_COMPILED):
        raise ValueError(
            f"Triton compiled {kernel.name} for block {state.preset.block[0]}, shared_memory {state.preset.shared} and "
            f"cluster {state.preset.cluster[0]}: pass None as the block, and leave out the other two"
        )
    if status == refused(BAD_CLUSTER) and state.required_cluster[0]:
        raise ValueError(
            f"{kernel.name} was compiled for cluster {tuple(state.required_cluster)}, which must divide grid {grid} "
            "along each axis, and it takes no other"
        )
    return <int>check(status)


cdef inline int read_geometry(
    Kernel kernel, Geometry* geometry, object grid, object block, PyObject* keywords, PyObject** values
) except -1:
    geometry.shared = geometry.flags = 0
    read_extents(grid, geometry.grid, "grid")
    if block is None and kernel.state.of_triton:
        geometry.block[0] = geometry.block[1] = geometry.block[2] = 0
    else:
        read_extents(block, geometry.block, "block")
    if keywords != NULL:
        read_options(geometry, <tuple>keywords, values)
    cdef Status status = settle_geometry(&kernel.state, geometry)
    return refuse_geometry(kernel, geometry, status, grid, block) if status < 0 else 0
