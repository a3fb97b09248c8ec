/* The AWS Neuron runtime. Everything but the probes is optional, so that an old
   runtime can still say what it is. */
#pragma once
#include "common.h"

typedef struct nrt_model nrt_model_t;
typedef struct nrt_tensor nrt_tensor_t;
typedef void nrt_tensor_set_t;

typedef enum {
    NRT_SUCCESS = 0,
    NRT_FAILURE = 1,
    NRT_INVALID = 2,
    NRT_INVALID_HANDLE = 3,
    NRT_RESOURCE = 4,
    NRT_TIMEOUT = 5,
    NRT_HW_ERROR = 6,
    NRT_QUEUE_FULL = 7,
    NRT_LOAD_NOT_ENOUGH_NC = 9,
    NRT_UNSUPPORTED_NEFF_VERSION = 10,
    NRT_FAIL_HOST_MEM_ALLOC = 11,
    NRT_UNINITIALIZED = 13,
    NRT_CLOSED = 14,
    NRT_QUEUE_EMPTY = 15,
    NRT_EXEC_UNIT_UNRECOVERABLE = 101,
    NRT_EXEC_BAD_INPUT = 1002,
    NRT_EXEC_COMPLETED_WITH_NUM_ERR = 1003,
    NRT_EXEC_COMPLETED_WITH_ERR = 1004,
    NRT_EXEC_NC_BUSY = 1005,
    NRT_EXEC_OOB = 1006,
    NRT_COLL_PENDING = 1100,
    NRT_EXEC_HW_ERR_COLLECTIVES = 1200,
    NRT_EXEC_HW_ERR_HBM_UE = 1201,
    NRT_EXEC_HW_ERR_NC_UE = 1202,
    NRT_EXEC_HW_ERR_DMA_ABORT = 1203,
    NRT_EXEC_SW_NQ_OVERFLOW = 1204,
    NRT_EXEC_HW_ERR_REPAIRABLE_HBM_UE = 1205,
    NRT_NETWORK_PROXY_FAILURE = 1206,
} NRT_STATUS;

typedef enum { NRT_FRAMEWORK_TYPE_NO_FW = 1 } nrt_framework_type_t;
typedef enum { NRT_TENSOR_PLACEMENT_DEVICE = 0 } nrt_tensor_placement_t;
typedef enum { NRT_TENSOR_USAGE_INPUT = 0, NRT_TENSOR_USAGE_OUTPUT = 1 } nrt_tensor_usage_t;

/* The numbers of runtime 2.30 and later. Older ones used others under the same names. */
typedef enum {
    NRT_DTYPE_UNKNOWN = 0,
    NRT_DTYPE_UINT64 = 1,
    NRT_DTYPE_INT8 = 2,
    NRT_DTYPE_UINT8 = 3,
    NRT_DTYPE_INT16 = 4,
    NRT_DTYPE_UINT16 = 5,
    NRT_DTYPE_BFLOAT16 = 6,
    NRT_DTYPE_FLOAT16 = 7,
    NRT_DTYPE_INT32 = 8,
    NRT_DTYPE_UINT32 = 9,
    NRT_DTYPE_FLOAT32 = 10,
    NRT_DTYPE_FP32R = 11,
    NRT_DTYPE_INT64 = 12,
    NRT_DTYPE_FP8_E3 = 13,
    NRT_DTYPE_FP8_E4 = 14,
    NRT_DTYPE_FP8_E5 = 15,
} nrt_dtype_t;

typedef enum {
    NRT_INSTANCE_UNKNOWN = 0,
    NRT_INSTANCE_INF1 = 1,
    NRT_INSTANCE_TRN1 = 2,
    NRT_INSTANCE_TRN1N = 3,
    NRT_INSTANCE_INF2 = 4,
    NRT_INSTANCE_TRN2 = 5,
    NRT_INSTANCE_TRN2N = 6,
    NRT_INSTANCE_INF2E = 7,
    NRT_INSTANCE_TRN2P = 8,
    NRT_INSTANCE_TRN2U = 9,
    NRT_INSTANCE_TRN2E = 10,
    NRT_INSTANCE_TRN2EU = 11,
    NRT_INSTANCE_TRN2AC = 12,
    NRT_INSTANCE_TRN2UAC = 13,
    NRT_INSTANCE_TRN3 = 14,
    NRT_INSTANCE_TRN3PDS98 = 15,
} accelrt_nrt_family;

/* Runtime 2.29 fills only the first two fields. */
typedef struct { uint32_t family; uint32_t size; char arch_name[16]; char device_revision[8]; } nrt_instance_info_t;
typedef struct { uint32_t vnc; } nrt_model_info_t;
typedef struct { size_t bytes_used; size_t bytes_limit; } nrt_vnc_memory_stats_t;
typedef struct { char name[256]; nrt_tensor_usage_t usage; size_t size; nrt_dtype_t dtype; uint32_t *shape; uint32_t ndim; } nrt_tensor_info_t;
typedef struct { uint64_t tensor_count; nrt_tensor_info_t tensor_array[]; } nrt_tensor_info_array_t;

typedef struct {
    uint64_t rt_major;
    uint64_t rt_minor;
    uint64_t rt_patch;
    uint64_t rt_maintenance;
    char rt_detail[128];
    char git_hash[64];
} nrt_version_t;

NRT_STATUS nrt_init(nrt_framework_type_t framework, const char *framework_version, const char *plugin_version);
NRT_STATUS nrt_get_version(nrt_version_t *version, size_t size);
NRT_STATUS nrt_get_total_nc_count(uint32_t *count);
OPTIONAL NRT_STATUS nrt_get_total_vnc_count(uint32_t *count);
OPTIONAL NRT_STATUS nrt_get_visible_nc_count(uint32_t *count);
OPTIONAL NRT_STATUS nrt_get_visible_vnc_count(uint32_t *count);
OPTIONAL NRT_STATUS nrt_get_instance_info(nrt_instance_info_t *info, size_t size);
OPTIONAL NRT_STATUS nrt_get_vnc_memory_stats(uint32_t core, nrt_vnc_memory_stats_t *stats, size_t size, size_t *filled);
OPTIONAL void nrt_close(void);

OPTIONAL NRT_STATUS nrt_load(const void *neff, size_t size, int32_t core, int32_t core_count, nrt_model_t **model);
OPTIONAL NRT_STATUS nrt_load_collectives(const void *neff, size_t size, int32_t core, int32_t core_count, uint32_t rank, uint32_t world_size, nrt_model_t **model);
OPTIONAL NRT_STATUS nrt_unload(nrt_model_t *model);
OPTIONAL NRT_STATUS nrt_get_model_info(const nrt_model_t *model, nrt_model_info_t *info, size_t size, size_t *filled);
OPTIONAL NRT_STATUS nrt_get_model_tensor_info(nrt_model_t *model, nrt_tensor_info_array_t **info);
OPTIONAL NRT_STATUS nrt_free_model_tensor_info(nrt_tensor_info_array_t *info);
OPTIONAL NRT_STATUS nrt_execute(nrt_model_t *model, const nrt_tensor_set_t *inputs, nrt_tensor_set_t *outputs);

OPTIONAL NRT_STATUS nrt_allocate_tensor_set(nrt_tensor_set_t **tensors);
OPTIONAL void nrt_destroy_tensor_set(nrt_tensor_set_t **tensors);
OPTIONAL NRT_STATUS nrt_add_tensor_to_tensor_set(nrt_tensor_set_t *tensors, const char *name, nrt_tensor_t *tensor);

OPTIONAL NRT_STATUS nrt_tensor_allocate(nrt_tensor_placement_t placement, int core, size_t size, const char *name, nrt_tensor_t **tensor);
OPTIONAL NRT_STATUS nrt_tensor_allocate_slice(const nrt_tensor_t *whole, size_t offset, size_t size, const char *name, nrt_tensor_t **part);
OPTIONAL void nrt_tensor_free(nrt_tensor_t **tensor);
OPTIONAL size_t nrt_tensor_get_size(const nrt_tensor_t *tensor);
OPTIONAL NRT_STATUS nrt_tensor_read(const nrt_tensor_t *tensor, void *target, size_t offset, size_t size);
OPTIONAL NRT_STATUS nrt_tensor_write(nrt_tensor_t *tensor, const void *source, size_t offset, size_t size);
OPTIONAL NRT_STATUS nrt_tensor_copy(const nrt_tensor_t *source, size_t source_offset, nrt_tensor_t *target, size_t target_offset, size_t size);
OPTIONAL NRT_STATUS nrt_tensor_memset(nrt_tensor_t *tensor, uint64_t offset, int value, size_t size);

OPTIONAL NRT_STATUS nrt_profile_start(nrt_model_t *model, const char *filename);
OPTIONAL NRT_STATUS nrt_profile_stop(const char *filename);
