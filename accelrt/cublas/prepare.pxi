# Prepare a linear layer: check what it is made of, describe that to cuBLASLt, and choose its algorithms.

from libc.limits cimport INT_MAX
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free

from accelrt._core cimport vendor
from accelrt._core.arguments cimport as_shape, byte_size
from accelrt._core.dtypes cimport (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT8_E4M3FN,
    FLOAT8_E5M2,
    DType,
    dtype_facts,
    dtype_from,
    dtype_name,
)
from accelrt._core.precision cimport MATH_TF32, as_math
from accelrt._core.resource cimport CUDA_RUNTIME, Resource, enter, leave
from accelrt._core.span cimport READABLE, STRIDED, Span, shape_of
from accelrt._core.status cimport NO_ALGORITHM, OUT_OF_MEMORY, Status, check, first_failure, is_vendor_code, refused
from accelrt._core.threads cimport atomic_load_pointer, atomic_store_pointer
from accelrt.cublas._blas cimport GRAPH_WORKSPACE_BYTES, Blas, BlasState, Matrix, read_weight
from accelrt.cuda._copy cimport on_device
from accelrt.cuda._dispose cimport take_handle
from accelrt.cuda._memory cimport Memory, allocate
from accelrt.cuda._order.work cimport Section, section_enter, section_leave
from accelrt.raw cimport (
    CUBLAS_COMPUTE_32F,
    CUBLAS_COMPUTE_32F_FAST_TF32,
    CUBLAS_OP_N,
    CUBLAS_OP_T,
    CUBLAS_STATUS_INVALID_VALUE,
    CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT,
    CUBLASLT_EPILOGUE_BIAS,
    CUBLASLT_EPILOGUE_DEFAULT,
    CUBLASLT_EPILOGUE_GELU,
    CUBLASLT_EPILOGUE_RELU,
    CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
    CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER,
    CUBLASLT_MATMUL_DESC_EPILOGUE,
    CUBLASLT_MATMUL_DESC_TRANSA,
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    CUDA_R_16BF,
    CUDA_R_16F,
    CUDA_R_32F,
    CUDA_R_8F_E4M3,
    CUDA_R_8F_E5M2,
    cublasComputeType_t,
    cublasLtHandle_t,
    cublasLtMatmulDescAttributes_t,
    cublasLtMatmulHeuristicResult_t,
    cublasLtMatmulPreference_t,
    cublasLtMatmulPreferenceAttributes_t,
    cublasLtMatrixLayout_t,
    cudaDataType,
)

from accelrt._core.loader import load
from accelrt.errors import Unsupported

cdef enum:
    BEST_ALIGNMENT = 256  # what cuBLASLt assumes unless it is told otherwise
    CANDIDATES = 8

cdef dict EPILOGUES = {
    None: 0, "relu": CUBLASLT_EPILOGUE_RELU, "gelu": CUBLASLT_EPILOGUE_GELU, "gelu_tanh": CUBLASLT_EPILOGUE_GELU
}

# What a layer is made of, beyond the state that its runs need.
cdef struct Recipe:
    Matrix weight
    DType weight_dtype
    int64_t rows
    cublasComputeType_t compute
    uint32_t epilogue
    const char* bias  # or NULL, as each scale may be
    DType bias_dtype
    const char* x_scale
    const char* weight_scale


cdef inline bint is_float8(DType dtype) noexcept nogil:
    return dtype == FLOAT8_E4M3FN or dtype == FLOAT8_E5M2


cdef cudaDataType data_type(DType dtype) noexcept nogil:
    if is_float8(dtype):
        return CUDA_R_8F_E4M3 if dtype == FLOAT8_E4M3FN else CUDA_R_8F_E5M2
    return CUDA_R_32F if dtype == FLOAT32 else CUDA_R_16F if dtype == FLOAT16 else CUDA_R_16BF


cdef Status set_number(LinearState* layer, cublasLtMatmulDescAttributes_t attribute, int32_t value) noexcept nogil:
    return vendor.cublasLtMatmulDescSetAttribute(layer.product, attribute, &value, sizeof(value))


cdef Status set_address(
    LinearState* layer, cublasLtMatmulDescAttributes_t attribute, const char* ptr, int64_t nbytes
) noexcept nogil:
    """Of a vector that every run reads. The heuristic looks only at the alignment of the address."""
    if <uintptr_t>ptr % FAST_ALIGNMENT:
        layer.staged[layer.staged_count] = Staged(attribute, ptr, nbytes, layer.staged_bytes)
        layer.staged_count += 1
        layer.staged_bytes += (nbytes + BEST_ALIGNMENT - 1) // BEST_ALIGNMENT * BEST_ALIGNMENT
        ptr -= <uintptr_t>ptr % BEST_ALIGNMENT
    return vendor.cublasLtMatmulDescSetAttribute(layer.product, attribute, &ptr, sizeof(ptr)) if ptr != NULL else 0


cdef Status describe_layer(LinearState* layer, const Recipe* recipe) noexcept nogil:
    """In cuBLASLt's terms the weight is A and x is B, and each stored line of a matrix is a column."""
    cdef const Matrix* weight = &recipe.weight
    cdef int64_t lines = weight.columns if weight.transposed else weight.rows
    cdef int64_t width = weight.rows if weight.transposed else weight.columns
    cdef bint has_own_type = recipe.bias != NULL and is_float8(recipe.weight_dtype)
    cdef int64_t bias_bytes = weight.rows * dtype_facts[<int>recipe.bias_dtype].itemsize if recipe.bias != NULL else 0
    return (
        vendor.cublasLtMatrixLayoutCreate(
            &layer.weight_layout, data_type(recipe.weight_dtype), width, lines, weight.leading
        )
        or vendor.cublasLtMatmulDescCreate(&layer.product, recipe.compute, CUDA_R_32F)
        or set_number(layer, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N if weight.transposed else CUBLAS_OP_T)
        or set_number(layer, CUBLASLT_MATMUL_DESC_EPILOGUE, recipe.epilogue or CUBLASLT_EPILOGUE_DEFAULT)
        or set_address(layer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, recipe.bias, bias_bytes)
        or set_address(layer, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, recipe.weight_scale, sizeof(float))
        or set_address(layer, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, recipe.x_scale, sizeof(float))
        or (set_number(layer, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, data_type(recipe.bias_dtype)) if has_own_type else 0)
    )


cdef Status promise(
    cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t matrix, uint32_t alignment
) noexcept nogil:
    return vendor.cublasLtMatmulPreferenceSetAttribute(preference, matrix, &alignment, sizeof(alignment))


cdef Status pick(Algorithm* pair, const cublasLtMatmulHeuristicResult_t* ranking, int count) noexcept nogil:
    """The best; and the best that can add a residual which is not `out`, if any can."""
    cdef int32_t supported = False
    cdef size_t written = 0
    cdef Status status = 0
    cdef int rank
    pair[0] = pair[1] = Algorithm(ranking[0], True)
    for rank in range(count):
        if ranking[rank].state == 0:
            status = vendor.cublasLtMatmulAlgoCapGetAttribute(
                &ranking[rank].algo, CUBLASLT_ALGO_CAP_OUT_OF_PLACE_RESULT_SUPPORT, &supported, sizeof(supported),
                &written,
            )
        if is_vendor_code(status, CUBLAS_STATUS_INVALID_VALUE):  # it will not say, and in place is always right
            status = 0
        if status < 0 or supported:
            pair[1] = Algorithm(ranking[rank], False)
            break
    return status


cdef Status choose(LinearState* layer, Variant* variant, bint unaligned) noexcept nogil:
    """Where there is no algorithm it leaves the reason in their `state`. Fewer rows make do with the same workspace."""
    cdef Algorithm* pair = variant.algorithms[unaligned]
    cdef uint32_t x_alignment = layer.x.itemsize if unaligned else FAST_ALIGNMENT
    cdef uint32_t out_alignment = layer.out.itemsize if unaligned else FAST_ALIGNMENT
    cdef cublasLtMatmulHeuristicResult_t[<int>CANDIDATES] ranking
    cdef uintptr_t bits = <uintptr_t>layer.weight | BEST_ALIGNMENT
    cdef uint64_t limit = (
        GRAPH_WORKSPACE_BYTES if variant == &layer.full else layer.workspace_bytes - layer.staged_bytes
    )
    cdef cublasLtMatmulPreference_t preference = NULL
    cdef size_t needed
    cdef int count = 0
    cdef Status status = vendor.cublasLtMatmulPreferenceCreate(&preference)
    if status < 0:
        return status
    status = (
        vendor.cublasLtMatmulPreferenceSetAttribute(
            preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &limit, sizeof(limit)
        )
        or promise(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, bits & -bits)
        or promise(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, x_alignment)
        or promise(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out_alignment)
        or promise(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_alignment)
        or vendor.cublasLtMatmulAlgoGetHeuristic(
            layer.blas.lt_handle, layer.product, layer.weight_layout, variant.x_layout, variant.out_layout,
            variant.out_layout, preference, CANDIDATES, ranking, &count,
        )
    )
    if is_vendor_code(status, CUBLAS_STATUS_NOT_SUPPORTED) or (status == 0 and count == 0):
        pair[0].found.state, status = CUBLAS_STATUS_NOT_SUPPORTED, 0
    elif status == 0:
        status = pick(pair, ranking, count)
        needed = layer.staged_bytes + max(pair[0].found.workspaceSize, pair[1].found.workspaceSize)
        if needed > layer.workspace_bytes:
            layer.workspace_bytes = needed
    return first_failure(status, vendor.cublasLtMatmulPreferenceDestroy(preference))


cdef Status destroy_handle(void* handle) noexcept nogil:
    return vendor.cublasLtDestroy(<cublasLtHandle_t>handle)


cdef Status find_handle(BlasState* blas) noexcept nogil:
    """The caller has the lock."""
    if blas.lt_handle == NULL:
        blas.destroy_lt_handle = destroy_handle
        blas.lt_handle = <cublasLtHandle_t>take_handle(blas.section.stream.context, destroy_handle)
    return vendor.cublasLtCreate(&blas.lt_handle) if blas.lt_handle == NULL else 0


cdef inline int64_t features_of(const Side* side) noexcept nogil:
    return side.shape[side.ndim - 1]


cdef Status prepare_variant(LinearState* layer, Variant* variant) noexcept nogil:
    """The caller has the lock."""
    cdef int64_t rows = variant.rows, taken = features_of(&layer.x), given = features_of(&layer.out)
    variant.algorithms[1][0].found.state = CUBLAS_STATUS_NOT_SUPPORTED
    cdef Status status = (
        vendor.cublasLtMatrixLayoutCreate(&variant.x_layout, data_type(layer.x.dtype), taken, rows, taken)
        or vendor.cublasLtMatrixLayoutCreate(&variant.out_layout, data_type(layer.out.dtype), given, rows, given)
        or choose(layer, variant, False)
    )
    return status or (0 if is_float8(layer.x.dtype) else choose(layer, variant, True))


cdef Status destroy_layout(cublasLtMatrixLayout_t layout, Status result) noexcept nogil:
    return result if layout == NULL else first_failure(result, vendor.cublasLtMatrixLayoutDestroy(layout))


cdef Status destroy_variant(const Variant* variant, Status result) noexcept nogil:
    return destroy_layout(variant.out_layout, destroy_layout(variant.x_layout, result))


cdef inline Variant* known_variant(LinearState* layer, int64_t rows) noexcept nogil:
    cdef Variant* variant = <Variant*>atomic_load_pointer(&layer.fewer[rows % BUCKETS])
    while variant != NULL and variant.rows != rows:
        variant = variant.next
    return variant


cdef Status add_variant(LinearState* layer, int64_t rows) noexcept nogil:
    """The caller has the lock."""
    if known_variant(layer, rows) != NULL:
        return 0
    cdef Variant* variant = <Variant*>calloc(1, sizeof(Variant))
    if variant == NULL:
        return refused(OUT_OF_MEMORY)
    variant.rows, variant.next = rows, <Variant*>layer.fewer[rows % BUCKETS]
    cdef Status status = prepare_variant(layer, variant)
    status = status or (refused(NO_ALGORITHM) if variant.algorithms[0][0].found.state else 0)
    if status == 0:
        atomic_store_pointer(&layer.fewer[rows % BUCKETS], variant)
    else:
        status = destroy_variant(variant, status)
        free(variant)
    return status


cdef Status find_variant(LinearState* layer, int64_t rows, Variant** found) noexcept nogil:
    """For any rows but the prepared ones. The first use of a number asks cuBLASLt for its algorithms."""
    cdef Section* section = &layer.blas.section
    cdef Status status = 0
    if known_variant(layer, rows) == NULL:
        status = enter(&layer.resource) or leave(
            &layer.resource, section_enter(section) or section_leave(section, add_variant(layer, rows))
        )
    found[0] = known_variant(layer, rows)
    return status


cdef Status set_up(LinearState* layer, const Recipe* recipe) noexcept nogil:
    if layer.full.rows == 0 or features_of(&layer.out) == 0:
        return 0
    return find_handle(layer.blas) or describe_layer(layer, recipe) or prepare_variant(layer, &layer.full)


cdef Status destroy_layer(Resource* resource) noexcept nogil:
    """The variants' own memory lasts as long as the Linear, since a run finds its variant before it enters."""
    cdef LinearState* layer = <LinearState*>resource
    cdef Status status = vendor.cublasLtMatmulDescDestroy(layer.product) if layer.product != NULL else 0
    cdef Variant* variant
    cdef int bucket
    for bucket in range(<int>BUCKETS):
        variant = <Variant*>layer.fewer[bucket]
        while variant != NULL:
            status, variant = destroy_variant(variant, status), variant.next
    return destroy_variant(&layer.full, destroy_layout(layer.weight_layout, status))


cdef int set_side(Side* side, tuple shape, DType dtype) except -1:
    side.dtype, side.itemsize, side.ndim = dtype, dtype_facts[<int>dtype].itemsize, len(shape)
    for axis, extent in enumerate(shape):
        side.shape[axis] = extent
    return 0


cdef int64_t count_rows(tuple x_shape, const Span* weight) except -1:
    if not 1 <= len(x_shape) <= MAX_RANK or x_shape[-1] == 0:
        raise ValueError(f"x_shape must have 1 to {MAX_RANK} extents, the last above 0, but is {x_shape}")
    if weight.ndim != 2 or weight.shape[1] != x_shape[-1]:
        raise ValueError(
            f"weight must have shape (out_features, {x_shape[-1]}) for x_shape {x_shape}, but has {shape_of(weight)}"
        )
    rows = 1
    for extent in x_shape[:-1]:
        rows *= extent
    if rows > INT_MAX:
        raise OverflowError(f"x_shape {x_shape} has more than {INT_MAX} rows")
    return rows


cdef int check_dtypes(DType x, DType weight, DType out) except -1:
    if weight not in (FLOAT32, FLOAT16, BFLOAT16) and not is_float8(weight):
        raise TypeError(
            f"weight must be float32, float16, bfloat16, float8_e4m3fn or float8_e5m2, not {dtype_name(weight)}"
        )
    if (not is_float8(x) or x == weight == FLOAT8_E5M2) if is_float8(weight) else x != weight:
        raise TypeError(f"cuBLASLt cannot multiply x of {dtype_name(x)} by a weight of {dtype_name(weight)}")
    if out != FLOAT32 and (out not in (FLOAT16, BFLOAT16) if is_float8(weight) else out != weight):
        raise TypeError(f"out_dtype cannot be {dtype_name(out)} with a weight of {dtype_name(weight)}")
    return 0


cdef int check_float8(const Matrix* weight) except -1:
    if weight.transposed or (weight.rows | weight.columns | weight.leading | <uintptr_t>weight.ptr) % FAST_ALIGNMENT:
        raise ValueError(
            f"a float8 weight must have contiguous rows, and its address, its extents ({weight.rows}, "
            f"{weight.columns}) and the stride of its rows must be multiples of {FAST_ALIGNMENT}"
        )
    return 0


cdef int check_bias(const Span* bias, const Recipe* recipe, DType out) except -1:
    cdef DType wanted = BFLOAT16 if is_float8(recipe.weight_dtype) and out == FLOAT32 else out
    if bias.dtype != wanted:
        raise TypeError(f"bias must be {dtype_name(wanted)} for this layer, not {dtype_name(bias.dtype)}")
    if shape_of(bias) != (recipe.weight.rows,):
        raise ValueError(f"bias must have shape ({recipe.weight.rows},), but has {shape_of(bias)}")
    if <uintptr_t>bias.ptr % dtype_facts[<int>wanted].itemsize:
        raise ValueError("bias is not aligned to its elements")
    return 0


cdef const char* take_scale(object scale, int device, list holdings) except NULL:
    import numpy

    cdef Span span
    if isinstance(scale, (int, float, numpy.number)):
        scale = numpy.array([scale], "float32")
    holdings.append(on_device(scale, &span, READABLE, device, "each of scales"))
    if span.dtype != FLOAT32 or span.nbytes != sizeof(float):
        raise ValueError(
            f"each of scales must be a number or an array of one float32, not {dtype_name(span.dtype)} "
            f"of shape {shape_of(&span)}"
        )
    return span.ptr


cdef int take_scales(Recipe* recipe, object scales, int device, list holdings) except -1:
    recipe.x_scale = recipe.weight_scale = NULL
    if scales is None:
        return 0
    if not is_float8(recipe.weight_dtype):
        raise ValueError(f"scales go with a float8 weight, not with {dtype_name(recipe.weight_dtype)}")
    if not isinstance(scales, (tuple, list)) or len(scales) != 2:
        raise TypeError("scales must be a pair: that of x, and that of the weight")
    recipe.x_scale = take_scale(scales[0], device, holdings)
    recipe.weight_scale = take_scale(scales[1], device, holdings)
    return 0


cdef Memory shared_workspace(Blas blas, size_t nbytes):
    """Its layers run in turn on one stream, so they can all use the largest so far."""
    cdef Memory workspace
    (workspace,) = blas.owned()
    if workspace is None or <size_t>workspace.nbytes < nbytes:
        workspace = allocate(blas.state.section.stream.context, nbytes, False)
        blas.own((workspace,))
    return workspace


def prepare(Blas blas, x_shape, weight, bias, activation, out_dtype, scales, x_dtype, math):
    cdef Linear layer = Linear.__new__(Linear)
    cdef LinearState* state = &layer.state
    cdef Recipe recipe
    cdef Span weights, biases
    cdef Status status
    blas.require_open()
    load("cublaslt")
    blas.stream.refuse_preparing("a Linear")
    cdef int device = blas.stream.device
    if activation not in EPILOGUES:
        raise ValueError(f"activation must be None, 'relu' or 'gelu', which is the tanh form, not {activation!r}")
    cdef tuple extents = as_shape(x_shape, "x_shape")
    cdef list holdings = [on_device(weight, &weights, STRIDED, device, "weight")]
    recipe.rows, recipe.weight_dtype = count_rows(extents, &weights), weights.dtype
    recipe.bias, recipe.epilogue = NULL, EPILOGUES[activation]
    if bias is not None:
        holdings.append(on_device(bias, &biases, READABLE, device, "bias"))
        recipe.bias, recipe.bias_dtype = biases.ptr, biases.dtype
        recipe.epilogue |= CUBLASLT_EPILOGUE_BIAS

    cdef DType x_type = weights.dtype, out_type = weights.dtype
    if is_float8(weights.dtype):
        x_type, out_type = FLOAT8_E4M3FN, FLOAT16 if bias is not None and biases.dtype == FLOAT16 else BFLOAT16
    x_type = x_type if x_dtype is None else dtype_from(x_dtype)
    out_type = out_type if out_dtype is None else dtype_from(out_dtype)
    check_dtypes(x_type, weights.dtype, out_type)
    read_weight(&recipe.weight, &weights)
    if is_float8(weights.dtype):
        check_float8(&recipe.weight)
    if bias is not None:
        check_bias(&biases, &recipe, out_type)
    take_scales(&recipe, scales, device, holdings)
    cdef bint rounds = as_math(math) == MATH_TF32 and weights.dtype == FLOAT32
    recipe.compute = CUBLAS_COMPUTE_32F_FAST_TF32 if rounds else CUBLAS_COMPUTE_32F

    set_side(&state.x, extents, x_type)
    set_side(&state.out, (*extents[:-1], recipe.weight.rows), out_type)
    byte_size((recipe.rows, recipe.weight.rows), out_type)
    state.full.rows = recipe.rows
    layer.begin(&state.resource, CUDA_RUNTIME, &blas.state.section.resource, destroy_layer)
    layer.blas, state.blas = blas, &blas.state
    state.weight, state.weight_extent = weights.ptr, recipe.weight.extent
    with nogil:
        status = section_enter(&state.blas.section) or section_leave(&state.blas.section, set_up(state, &recipe))
    check(status)
    if state.full.algorithms[0][0].found.state:
        advice = ": float8 needs compute capability 8.9" if is_float8(weights.dtype) else ""
        raise Unsupported(f"cuBLASLt has no algorithm for this layer of {dtype_name(weights.dtype)} here{advice}")
    if state.workspace_bytes:
        holdings.append(shared_workspace(blas, state.workspace_bytes))
        state.workspace = (<Memory>holdings[-1]).ptr
    layer.own(tuple(holdings))
    return layer
