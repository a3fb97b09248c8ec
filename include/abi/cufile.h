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

typedef enum {
    CU_FILE_HANDLE_TYPE_OPAQUE_FD = 1,
    CU_FILE_HANDLE_TYPE_OPAQUE_WIN32 = 2,
    CU_FILE_HANDLE_TYPE_USERSPACE_FS = 3,
} CUfileFileHandleType;

enum {
    CU_FILE_RDMA_REGISTER = 1,
    CU_FILE_RDMA_RELAXED_ORDERING = 2,
    CU_FILE_STREAM_FIXED_BUF_OFFSET = 1,
    CU_FILE_STREAM_FIXED_FILE_OFFSET = 2,
    CU_FILE_STREAM_FIXED_FILE_SIZE = 4,
    CU_FILE_STREAM_PAGE_ALIGNED_INPUTS = 8,
};

typedef struct sockaddr sockaddr_t;
typedef struct { int version; int desc_len; const char *desc_str; } cufileRDMAInfo_t;

/* What `fs_ops` points to, for a file system in user space. */
typedef struct {
    const char *(*fs_type)(const void *handle);
    int (*getRDMADeviceList)(const void *handle, sockaddr_t **addresses);
    int (*getRDMADevicePriority)(const void *handle, char *buffer, size_t size, off_t offset, const sockaddr_t *address);
    ssize_t (*read)(const void *handle, char *buffer, size_t size, off_t offset, const cufileRDMAInfo_t *info);
    ssize_t (*write)(const void *handle, const char *buffer, size_t size, off_t offset, const cufileRDMAInfo_t *info);
} CUfileFSOps_t;

typedef struct { void *base; size_t len; } CUfileIOVec_t;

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

/* The next four are bit numbers, and not masks. */
typedef enum {
    CU_FILE_USE_POLL_MODE = 0,
    CU_FILE_ALLOW_COMPAT_MODE = 1,
    CU_FILE_POSIX_IO_MODE = 2,
    CU_FILE_FALLBACK_IO_MODE = 4,
} CUfileDriverControlFlags_t;

typedef enum {
    CU_FILE_LUSTRE_SUPPORTED = 0,
    CU_FILE_WEKAFS_SUPPORTED = 1,
    CU_FILE_NFS_SUPPORTED = 2,
    CU_FILE_GPFS_SUPPORTED = 3,
    CU_FILE_NVME_SUPPORTED = 4,
    CU_FILE_NVMEOF_SUPPORTED = 5,
    CU_FILE_SCSI_SUPPORTED = 6,
    CU_FILE_SCALEFLUX_CSD_SUPPORTED = 7,
    CU_FILE_NVMESH_SUPPORTED = 8,
    CU_FILE_BEEGFS_SUPPORTED = 9,
    CU_FILE_NVME_P2P_SUPPORTED = 11,
    CU_FILE_SCATEFS_SUPPORTED = 12,
    CU_FILE_VIRTIOFS_SUPPORTED = 13,
    CU_FILE_PANFS_SUPPORTED = 14,
} CUfileDriverStatusFlags_t;

typedef enum {
    CU_FILE_DYN_ROUTING_SUPPORTED = 0,
    CU_FILE_BATCH_IO_SUPPORTED = 1,
    CU_FILE_STREAMS_SUPPORTED = 2,
    CU_FILE_PARALLEL_IO_SUPPORTED = 3,
    CU_FILE_P2P_SUPPORTED = 4,
} CUfileFeatureFlags_t;

typedef enum {
    CUFILE_P2PDMA = 0,
    CUFILE_NVFS = 1,
    CUFILE_DMABUF = 2,
    CUFILE_C2C = 3,
    CUFILE_NVIDIA_PEERMEM = 4,
} CUfileP2PFlags_t;

typedef enum {
    CUFILE_PARAM_PROFILE_STATS = 0,
    CUFILE_PARAM_EXECUTION_MAX_IO_QUEUE_DEPTH = 1,
    CUFILE_PARAM_EXECUTION_MAX_IO_THREADS = 2,
    CUFILE_PARAM_EXECUTION_MIN_IO_THRESHOLD_SIZE_KB = 3,
    CUFILE_PARAM_EXECUTION_MAX_REQUEST_PARALLELISM = 4,
    CUFILE_PARAM_PROPERTIES_MAX_DIRECT_IO_SIZE_KB = 5,
    CUFILE_PARAM_PROPERTIES_MAX_DEVICE_CACHE_SIZE_KB = 6,
    CUFILE_PARAM_PROPERTIES_PER_BUFFER_CACHE_SIZE_KB = 7,
    CUFILE_PARAM_PROPERTIES_MAX_DEVICE_PINNED_MEM_SIZE_KB = 8,
    CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE = 9,
    CUFILE_PARAM_POLLTHRESHOLD_SIZE_KB = 10,
    CUFILE_PARAM_PROPERTIES_BATCH_IO_TIMEOUT_MS = 11,
} CUFileSizeTConfigParameter_t;

typedef enum {
    CUFILE_PARAM_PROPERTIES_USE_POLL_MODE = 0,
    CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE = 1,
    CUFILE_PARAM_FORCE_COMPAT_MODE = 2,
    CUFILE_PARAM_FS_MISC_API_CHECK_AGGRESSIVE = 3,
    CUFILE_PARAM_EXECUTION_PARALLEL_IO = 4,
    CUFILE_PARAM_PROFILE_NVTX = 5,
    CUFILE_PARAM_PROPERTIES_ALLOW_SYSTEM_MEMORY = 6,
    CUFILE_PARAM_USE_PCIP2PDMA = 7,
    CUFILE_PARAM_PREFER_IO_URING = 8,
    CUFILE_PARAM_FORCE_ODIRECT_MODE = 9,
    CUFILE_PARAM_SKIP_TOPOLOGY_DETECTION = 10,
    CUFILE_PARAM_STREAM_MEMOPS_BYPASS = 11,
    CUFILE_PARAM_PROPERTIES_POSIX_IO_MODE = 12,
    CUFILE_PARAM_GDS_FALLBACK_IO = 13,
} CUFileBoolConfigParameter_t;

typedef enum {
    CUFILE_PARAM_LOGGING_LEVEL = 0,
    CUFILE_PARAM_ENV_LOGFILE_PATH = 1,
    CUFILE_PARAM_LOG_DIR = 2,
    CUFILE_PARAM_RDMA_TRANSPORT = 3,
} CUFileStringConfigParameter_t;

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

/* Each level begins with the one before. The first has grown between releases, which moves the rest, and the array of
   CUfilePerGpuStats_t at the end of the third. */
typedef struct CUfileStatsLevel1 CUfileStatsLevel1_t;
typedef struct CUfileStatsLevel2 CUfileStatsLevel2_t;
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
OPTIONAL CUfileError_t cuFileDriverSetPollMode(_Bool poll, size_t threshold_kib);
OPTIONAL CUfileError_t cuFileDriverSetMaxDirectIOSize(size_t kib);
OPTIONAL CUfileError_t cuFileDriverSetMaxCacheSize(size_t kib);
OPTIONAL CUfileError_t cuFileDriverSetMaxPinnedMemSize(size_t kib);
OPTIONAL CUfileError_t cuFileDriverGetP2PFlags(CUfileDriverStatusFlags_t target, CUfileP2PFlags_t *flags);
OPTIONAL CUfileError_t cuFileDriverSetP2PFlags(CUfileDriverStatusFlags_t target, CUfileP2PFlags_t flags);
OPTIONAL long cuFileUseCount(void);
OPTIONAL CUfileError_t cuFileGetBARSizeInKB(int device, size_t *kib);
OPTIONAL CUfileError_t cuFileExportPCIeTopology(const char *path);

OPTIONAL ssize_t cuFileReadv(CUfileHandle_t handle, const CUfileIOVec_t *vectors, size_t count, off_t file_offset, unsigned int flags);
OPTIONAL ssize_t cuFileWritev(CUfileHandle_t handle, const CUfileIOVec_t *vectors, size_t count, off_t file_offset, unsigned int flags);

OPTIONAL CUfileError_t cuFileGetParameterSizeT(CUFileSizeTConfigParameter_t parameter, size_t *value);
OPTIONAL CUfileError_t cuFileSetParameterSizeT(CUFileSizeTConfigParameter_t parameter, size_t value);
OPTIONAL CUfileError_t cuFileGetParameterMinMaxValue(CUFileSizeTConfigParameter_t parameter, size_t *least, size_t *most);
OPTIONAL CUfileError_t cuFileGetParameterBool(CUFileBoolConfigParameter_t parameter, _Bool *value);
OPTIONAL CUfileError_t cuFileSetParameterBool(CUFileBoolConfigParameter_t parameter, _Bool value);
OPTIONAL CUfileError_t cuFileGetParameterString(CUFileStringConfigParameter_t parameter, char *text, int capacity);
OPTIONAL CUfileError_t cuFileSetParameterString(CUFileStringConfigParameter_t parameter, const char *text);
OPTIONAL CUfileError_t cuFileGetParameterPosixPoolSlabArray(size_t *sizes, size_t *counts, int length);
OPTIONAL CUfileError_t cuFileSetParameterPosixPoolSlabArray(const size_t *sizes, const size_t *counts, int length);
OPTIONAL CUfileError_t cuFileGetParameterGpuBounceBufferSlabArray(size_t *sizes, size_t *counts, int length);
OPTIONAL CUfileError_t cuFileSetParameterGpuBounceBufferSlabArray(const size_t *sizes, const size_t *counts, int length);

/* From 1.15. */
OPTIONAL CUfileError_t cuFileGetStatsLevel(int *level);
OPTIONAL CUfileError_t cuFileSetStatsLevel(int level);
OPTIONAL CUfileError_t cuFileStatsStart(void);
OPTIONAL CUfileError_t cuFileStatsStop(void);
OPTIONAL CUfileError_t cuFileStatsReset(void);
OPTIONAL CUfileError_t cuFileGetStatsL1(CUfileStatsLevel1_t *statistics);
OPTIONAL CUfileError_t cuFileGetStatsL2(CUfileStatsLevel2_t *statistics);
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
