/* cuFile (GPUDirect Storage). */
#pragma once
#include "cuda.h"

typedef void *CUfileHandle_t;
typedef void *CUfileBatchHandle_t;

typedef enum {
    CU_FILE_SUCCESS = 0,
    CU_FILE_DRIVER_NOT_INITIALIZED = 5001,
    CU_FILE_DRIVER_INVALID_PROPS = 5002,
    CU_FILE_DRIVER_UNSUPPORTED_LIMIT = 5003,
    CU_FILE_DRIVER_VERSION_MISMATCH = 5004,
    CU_FILE_DRIVER_VERSION_READ_ERROR = 5005,
    CU_FILE_DRIVER_CLOSING = 5006,
    CU_FILE_PLATFORM_NOT_SUPPORTED = 5007,
    CU_FILE_IO_NOT_SUPPORTED = 5008,
    CU_FILE_DEVICE_NOT_SUPPORTED = 5009,
    CU_FILE_NVFS_DRIVER_ERROR = 5010,
    CU_FILE_CUDA_DRIVER_ERROR = 5011,
    CU_FILE_CUDA_POINTER_INVALID = 5012,
    CU_FILE_CUDA_MEMORY_TYPE_INVALID = 5013,
    CU_FILE_CUDA_POINTER_RANGE_ERROR = 5014,
    CU_FILE_CUDA_CONTEXT_MISMATCH = 5015,
    CU_FILE_INVALID_MAPPING_SIZE = 5016,
    CU_FILE_INVALID_MAPPING_RANGE = 5017,
    CU_FILE_INVALID_FILE_TYPE = 5018,
    CU_FILE_INVALID_FILE_OPEN_FLAG = 5019,
    CU_FILE_DIO_NOT_SET = 5020,
    CU_FILE_INVALID_VALUE = 5022,
    CU_FILE_MEMORY_ALREADY_REGISTERED = 5023,
    CU_FILE_MEMORY_NOT_REGISTERED = 5024,
    CU_FILE_PERMISSION_DENIED = 5025,
    CU_FILE_DRIVER_ALREADY_OPEN = 5026,
    CU_FILE_HANDLE_NOT_REGISTERED = 5027,
    CU_FILE_HANDLE_ALREADY_REGISTERED = 5028,
    CU_FILE_DEVICE_NOT_FOUND = 5029,
    CU_FILE_INTERNAL_ERROR = 5030,
    CU_FILE_GETNEWFD_FAILED = 5031,
    CU_FILE_NVFS_SETUP_ERROR = 5033,
    CU_FILE_IO_DISABLED = 5034,
    CU_FILE_BATCH_SUBMIT_FAILED = 5035,
    CU_FILE_GPU_MEMORY_PINNING_FAILED = 5036,
    CU_FILE_BATCH_FULL = 5037,
    CU_FILE_ASYNC_NOT_SUPPORTED = 5038,
    CU_FILE_INTERNAL_BATCH_SETUP_ERROR = 5039,
    CU_FILE_INTERNAL_BATCH_SUBMIT_ERROR = 5040,
    CU_FILE_INTERNAL_BATCH_GETSTATUS_ERROR = 5041,
    CU_FILE_INTERNAL_BATCH_CANCEL_ERROR = 5042,
    CU_FILE_NOMEM_ERROR = 5043,
    CU_FILE_IO_ERROR = 5044,
    CU_FILE_INTERNAL_BUF_REGISTER_ERROR = 5045,
    CU_FILE_HASH_OPR_ERROR = 5046,
    CU_FILE_INVALID_CONTEXT_ERROR = 5047,
    CU_FILE_NVFS_INTERNAL_DRIVER_ERROR = 5048,
    CU_FILE_BATCH_NOCOMPAT_ERROR = 5049,
    CU_FILE_IO_MAX_ERROR = 5050,
} CUfileOpError;

typedef enum { CU_FILE_HANDLE_TYPE_OPAQUE_FD = 1 } CUfileFileHandleType;

/* cu_err counts only when err is CU_FILE_CUDA_DRIVER_ERROR. */
typedef struct { CUfileOpError err; CUresult cu_err; } CUfileError_t;
typedef union { int fd; void *handle; } accelrt_CUfileOsHandle;
typedef struct { CUfileFileHandleType type; accelrt_CUfileOsHandle handle; const void *fs_ops; } CUfileDescr_t;

typedef enum { CUFILE_BATCH = 1 } CUfileBatchMode_t;
typedef enum { CUFILE_READ = 0, CUFILE_WRITE = 1 } CUfileOpcode_t;

typedef enum {
    CUFILE_WAITING = 1,
    CUFILE_PENDING = 2,
    CUFILE_INVALID = 4,
    CUFILE_CANCELED = 8,
    CUFILE_COMPLETE = 16,
    CUFILE_TIMEOUT = 32,
    CUFILE_FAILED = 64,
} CUfileStatus_t;

typedef struct { void *devPtr_base; off_t file_offset; off_t devPtr_offset; size_t size; } accelrt_CUfileRange;
typedef union { accelrt_CUfileRange batch; } accelrt_CUfileRequest;
typedef struct { CUfileBatchMode_t mode; accelrt_CUfileRequest u; CUfileHandle_t fh; CUfileOpcode_t opcode; void *cookie; } CUfileIOParams_t;
/* ret is negative after a failure: read it as signed. */
typedef struct { void *cookie; CUfileStatus_t status; size_t ret; } CUfileIOEvents_t;

/* These are bit numbers, and not masks. */
typedef enum { CU_FILE_ALLOW_COMPAT_MODE = 1 } CUfileDriverControlFlags_t;

typedef struct {
    unsigned int major_version;
    unsigned int minor_version;
    size_t poll_thresh_size;
    size_t max_direct_io_size;
    unsigned int dstatusflags;
    unsigned int dcontrolflags;
} accelrt_CUfileNvfsProps;

typedef struct {
    accelrt_CUfileNvfsProps nvfs;
    unsigned int fflags;
    unsigned int max_device_cache_size;
    unsigned int per_buffer_cache_size;
    unsigned int max_device_pinned_mem_size;
    unsigned int max_batch_io_size;
    unsigned int max_batch_io_timeout_msecs;
} CUfileDrvProps_t;

/* Its first member has grown between releases, which moves the array of CUfilePerGpuStats_t at its end. */
typedef struct CUfileStatsLevel3 CUfileStatsLevel3_t;

typedef struct {
    char uuid[16];
    uint64_t read_bytes;
    uint64_t read_bw_bytes_per_sec;
    uint64_t read_utilization;
    uint64_t read_duration_us;
    uint64_t n_total_reads;
    uint64_t n_p2p_reads;
    uint64_t n_nvfs_reads;
    uint64_t n_posix_reads;
    uint64_t n_unaligned_reads;
    uint64_t n_dr_reads;
    uint64_t n_sparse_regions;
    uint64_t n_inline_regions;
    uint64_t n_reads_err;
    uint64_t writes_bytes;
    uint64_t write_bw_bytes_per_sec;
    uint64_t write_utilization;
    uint64_t write_duration_us;
    uint64_t n_total_writes;
    uint64_t n_p2p_writes;
    uint64_t n_nvfs_writes;
    uint64_t n_posix_writes;
    uint64_t n_unaligned_writes;
    uint64_t n_dr_writes;
    uint64_t n_writes_err;
    uint64_t n_mmap;
    uint64_t n_mmap_ok;
    uint64_t n_mmap_err;
    uint64_t n_mmap_free;
    uint64_t reg_bytes;
} CUfilePerGpuStats_t;

CUfileError_t cuFileGetVersion(int *version);
CUfileError_t cuFileDriverOpen(void);
CUfileError_t cuFileDriverClose_v2(void);
CUfileError_t cuFileHandleRegister(CUfileHandle_t *handle, CUfileDescr_t *description);
void cuFileHandleDeregister(CUfileHandle_t handle);
CUfileError_t cuFileBufRegister(const void *base, size_t size, int flags);
CUfileError_t cuFileBufDeregister(const void *base);
ssize_t cuFileRead(CUfileHandle_t handle, void *base, size_t size, off_t file_offset, off_t base_offset);
ssize_t cuFileWrite(CUfileHandle_t handle, const void *base, size_t size, off_t file_offset, off_t base_offset);

OPTIONAL CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t *properties);

/* From 1.15. */
OPTIONAL CUfileError_t cuFileGetStatsLevel(int *level);
OPTIONAL CUfileError_t cuFileSetStatsLevel(int level);
OPTIONAL CUfileError_t cuFileStatsStart(void);
OPTIONAL CUfileError_t cuFileStatsStop(void);
OPTIONAL CUfileError_t cuFileGetStatsL3(CUfileStatsLevel3_t *statistics);

OPTIONAL CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *batch, unsigned int capacity);
OPTIONAL CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t batch, unsigned int count, CUfileIOParams_t *requests, unsigned int flags);
OPTIONAL CUfileError_t cuFileBatchIOGetStatus(CUfileBatchHandle_t batch, unsigned int least, unsigned int *count, CUfileIOEvents_t *events, struct timespec *timeout);
OPTIONAL CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t batch);
OPTIONAL void cuFileBatchIODestroy(CUfileBatchHandle_t batch);

OPTIONAL CUfileError_t cuFileStreamRegister(CUstream stream, unsigned int flags);
OPTIONAL CUfileError_t cuFileStreamDeregister(CUstream stream);
OPTIONAL CUfileError_t cuFileReadAsync(CUfileHandle_t handle, void *base, size_t *size, off_t *file_offset, off_t *base_offset, ssize_t *done, CUstream stream);
OPTIONAL CUfileError_t cuFileWriteAsync(CUfileHandle_t handle, void *base, size_t *size, off_t *file_offset, off_t *base_offset, ssize_t *done, CUstream stream);
