/* What the simulated libraries share. It lives in one more library, which is opened first.
   One recursive lock guards all state; each vendor call holds it from SIM_CALL to its return. */
#pragma once
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "abi/cuda.h"

/* Tells accelrt that a library is a test double. Each library has it once. */
#define SIM_STAND_IN const int accelrt_stand_in = 1

/* lock.c */
void sim_lock(void);
void sim_unlock(void);
bool sim_holds_gil(void);
void sim_enter_python(void);
void sim_leave_python(void);
static inline void sim_end_python_scope(bool *scope) { sim_leave_python(); }
/* The rest of the block calls Python with the lock held. */
#define SIM_CALLS_PYTHON() bool python_scope __attribute__((cleanup(sim_end_python_scope))) = (sim_enter_python(), true)

/* guests.c */
extern __thread bool sim_guest; /* set while the runtime's stand-in calls the driver */
bool sim_is_guest_code(const void *address); /* torch's, or Triton's */
void sim_refuse_guest_kernels(const void *caller); /* if that is torch, it does not return: hold no lock */
#define SIM_NO_KERNELS \
    "accelrt's simulator does not run torch's kernels: compute on the CPU, and copy contiguous tensors"

/* calls.c: counting, failing and holding calls */
typedef struct sim_site {
    const char *name;
    struct sim_site *next;
    bool listed;
    long count;
} sim_site;

typedef struct {
    const char *outer; /* a host function may make vendor calls of its own */
    int injected;
} sim_call;

sim_call sim_begin(sim_site *site, int usual_failure, const void *caller);
void sim_end(sim_call *call);
void sim_call_back(CUhostFn function, void *data); /* one that may not use CUDA */

/* Sets `injected` to the failure that a test asked for, or 0. A call that gives something up, or waits,
   does its work and then returns `injected`. One that cannot fail has 0 as its usual failure. */
#define SIM_CALL(usual_failure) \
    static sim_site site = {.name = __func__}; \
    sim_call this_call __attribute__((cleanup(sim_end))) = \
        sim_begin(&site, usual_failure, __builtin_return_address(0)); \
    int injected __attribute__((unused)) = this_call.injected
#define SIM_MAY_FAIL(usual_failure) \
    SIM_CALL(usual_failure); \
    if (injected) return injected

#define TRY(call) \
    do { \
        CUresult failure = (call); \
        if (failure) return failure; \
    } while (0)
#define SIM_COUNT(array) (sizeof(array) / sizeof *(array))

/* reports.c: violations, and the reason of each thread's last failure. These return `code`. A code that
   ever has a reason must always be returned through one of them, or it would be given an older one. */
enum { SIM_TEXT_BYTES = 512 };
int sim_fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* A mistake that real hardware would punish. With 0 it leaves the reason for sim_failure. */
int sim_violation(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
int sim_failure(int code); /* for the reason that this call has already given, if any */

/* modules.c: what Python reads from device code. testing/_native.py declares these structs too. */
typedef struct {
    char *name;
    void *address;
    size_t size;
    void *initial; /* NULL for zeros */
} sim_variable;

typedef struct {
    char *image; /* PTX or a cubin, and never a fatbin */
    size_t size;
    sim_variable *variables;
    size_t variable_count;
} sim_module;

enum { SIM_PARAMETER_LIMIT = 512 };
typedef struct {
    int count, offsets[SIM_PARAMETER_LIMIT], sizes[SIM_PARAMETER_LIMIT];
    int static_shared, max_threads, max_cluster, needs_cluster, block[3], cluster[3]; /* 0 where the code is silent */
} sim_kernel_facts;

/* Each argument starts at a multiple of SIM_SLOT_BYTES. */
enum { SIM_SLOT_BYTES = 16 };
typedef struct {
    unsigned dimensions[7]; /* grid, block, shared memory */
    unsigned cluster[3], cluster_policy, cooperative, programmatic;
} sim_launch_config;

void sim_clear_module(sim_module *module);

/* What accelrt.testing sets, in the order of its own declaration. */
typedef struct {
    long devices;
    long transfer_limit;
    long registered_aliases;
    long cufile_version;
    long cufile_direct;
    long cufile_may_fall_back;
    long nrt_minor;
    long nrt_cores;
    long nrt_family;
    /* Python's part: it reads kernels and NEFFs, and runs the functions that stand for them. */
    int (*describe_module)(sim_module *module, const void *image, size_t size);
    int (*describe_kernel)(const sim_module *module, const char *name, sim_kernel_facts *facts);
    int (*run_kernel)(const sim_module *module, const char *name, const sim_kernel_facts *facts,
                      const sim_launch_config *config, const void *arguments);
    void (*note_launch)(const char *name, const sim_kernel_facts *facts, const sim_launch_config *config,
                        const void *arguments); /* or NULL */
    long (*describe_model)(void *model, const void *neff, size_t size);
    int (*run_model)(long key, void **buffers);
} sim_settings;
extern sim_settings sim;

/* handles.c: a handle is a number that is never used twice, so a stale one is always caught */
void *sim_new(const char *kind, size_t size, void *handle_out);
void *sim_new_internal(const char *kind, size_t size, void *handle_out); /* in no tally */
void *sim_find(const char *kind, const void *handle);
void *sim_get(const char *kind, const void *handle); /* a miss is a violation */
void *sim_next(const char *kind, size_t *position);
bool sim_delete(const char *kind, const void *handle);
void sim_tally(const char *kind, long change);

/* contexts.c */
typedef struct {
    CUcontext handle;
    struct sim_stream *legacy_stream;
    int device;
    CUresult failure; /* of enqueued work, until a wait reports it */
    char reason[SIM_TEXT_BYTES];
} sim_context;

enum { SIM_STACK_LIMIT = 64, SIM_DEVICE_LIMIT = 16 };
typedef struct {
    CUcontext contexts[SIM_STACK_LIMIT];
    int depth;
    bool set_by_runtime; /* the lowest one, which the runtime leaves current for good */
    CUstreamCaptureMode capture_mode;
    long number; /* never used twice */
} sim_thread;

sim_thread *sim_this_thread(void);
sim_context *sim_find_context(CUcontext handle);
sim_context *sim_current(void);
CUresult sim_require(CUcontext wanted); /* that context, or with NULL any, must be current */

/* memory.c */
#define SIM_DEVICE_BYTES ((size_t)16 << 30)
typedef enum { SIM_DEVICE, SIM_PINNED, SIM_REGISTERED } sim_block_kind;
typedef struct {
    char *address;
    char *bytes; /* where its contents really are */
    size_t size;
    sim_block_kind kind;
    CUcontext context;
    int device;
    bool of_guest;
    struct sim_track *history;
    bool pooled;
    bool freeing; /* its free is enqueued */
} sim_block;

CUresult sim_allocate(sim_block_kind kind, size_t size, void **address);
CUresult sim_free(sim_block_kind kind, const void *address);
CUresult sim_allocate_on(CUstream stream, size_t size, void **address);
CUresult sim_free_on(CUstream stream, const void *address);
sim_block *sim_block_at(const void *address);
size_t sim_used_bytes(int device);
void *sim_device_bytes(const void *address, size_t size); /* NULL, and a violation, unless a device can reach it */
void *sim_any_bytes(const void *address, size_t size);    /* ordinary host memory will do too */
bool sim_is_partly_pinned(const void *address, size_t size);
/* With `registered_aliases` a device knows registered memory by another address than the host's. */
CUdeviceptr sim_address_for_device(const void *address);
CUresult sim_address_from_device(CUdeviceptr *address); /* it leaves any other number as it is */
bool sim_use_workspace(const void *address, size_t size); /* overwrites its start */

/* accesses.c: the bytes that a piece of work touches */
typedef enum {
    SIM_READS,
    SIM_WRITES,
    SIM_REACHES, /* some of them: the work says which when it runs */
} sim_use;

typedef struct {
    size_t count, step;
} sim_repeat;

typedef struct {
    sim_use use;
    const char *address;
    size_t size;
    sim_repeat repeats[2]; /* rows, and then a batch */
} sim_access;

sim_access sim_span(sim_use use, const void *address, size_t size);
sim_access sim_reach(const void *address); /* to the end of its allocation */
sim_access sim_repeated(sim_access access, size_t count, long long step);

/* clocks.c: a tick is a stream's work up to a position, and a clock is all that comes before something */
typedef struct {
    const void *stream; /* its id */
    long position;
} sim_tick;

typedef struct {
    sim_tick *ticks; /* by stream */
    size_t count;
} sim_clock;

void sim_merge(sim_clock *into, const sim_clock *from);
void sim_clear_clock(sim_clock *clock);

/* streams.c: each stream lasts until it is retired and the host has waited for its work */
typedef enum { SIM_NON_BLOCKING, SIM_BLOCKING, SIM_LEGACY } sim_stream_kind;
enum { SIM_NAME_BYTES = 96 };

typedef struct sim_stream {
    const void *id;
    struct sim_stream *next;
    char name[SIM_NAME_BYTES];
    CUcontext context;
    sim_stream_kind kind;
    long thread; /* of a per-thread default stream */
    int priority;
    bool retired;
    struct sim_work *first, *last;
    long enqueued, finished, polled;
    long awaited; /* the host has been told that this much is done */
    sim_clock clock;
    struct sim_graph *capture;
    size_t branch; /* of that capture */
} sim_stream;

sim_stream *sim_new_stream(CUcontext context, sim_stream_kind kind, const char *name);
sim_stream *sim_stream_of(CUstream handle);
void sim_retire(sim_stream *stream);
void sim_retire_default_streams(sim_context *context);

/* queues.c: work runs only when something waits for it */
typedef CUresult (*sim_action)(const void *payload);
typedef struct {
    sim_action action;
    const void *payload;
    size_t size;
    const sim_access *accesses;
    size_t access_count;
} sim_job;

CUresult sim_enqueue(CUstream handle, sim_job job);
void sim_submit(sim_stream *stream, sim_job job, const char *call); /* with no checks, and no implicit order */
void sim_follow(sim_stream *stream, const sim_clock *clock);
void sim_follow_implicitly(sim_stream *stream);
sim_clock sim_clock_of(const sim_stream *stream); /* what waiting for it waits for; to be cleared */
void sim_limit_queue(sim_stream *stream);

/* waits.c: the host's waits, which order all later calls on any thread */
CUresult sim_wait(CUcontext context, const sim_clock *clock);
CUresult sim_poll(CUcontext context, const sim_clock *clock);
CUresult sim_drain(CUcontext context); /* it leaves a failure of the work to the next wait */

/* captures.c: what a capture records, and what it forbids */
typedef struct {
    enum { SIM_WORK, SIM_RECORD, SIM_WAIT, SIM_EXTERNAL_RECORD } kind; /* the last has its event as the payload */
    size_t branch; /* one for each stream of the capture, with its origin first */
    size_t record; /* the node that a wait is for */
    sim_job job;
    const char *call;
} sim_node;

typedef struct {
    CUuserObject *handles; /* once for each time that it is held */
    size_t count;
} sim_user_objects;

typedef struct sim_graph {
    CUgraph handle;
    sim_node *nodes;
    size_t node_count, node_capacity, branch_count;
    sim_user_objects user_objects;
    bool capturing, invalidated;
    CUstreamCaptureMode mode;
    long thread;
    struct sim_graph *next_capture;
} sim_graph;

void sim_begin_capture(sim_graph *graph, sim_stream *origin, CUstreamCaptureMode mode);
void sim_end_capture(sim_graph *graph);
void sim_destroy_graph(sim_graph *graph);
void sim_add_node(sim_graph *graph, sim_node node); /* it copies the job */
void sim_clear_graph(sim_graph *graph);
CUresult sim_capture(sim_stream *stream, sim_node node);
CUresult sim_break_capture(sim_graph *graph, CUresult code, const char *reason);
bool sim_is_blocked_by_capture(const sim_stream *stream); /* the legacy stream is, while a blocking one captures */
CUresult sim_check_implicit(const sim_stream *stream);
bool sim_is_capturing(void); /* on any stream */
CUresult sim_unsafe_call(void); /* one that a capture's mode may forbid */

/* A library loads a kernel when a handle first needs it, which is such a call. `choices` are what selects the kernel. */
enum { SIM_KERNEL_LIMIT = 1024 };
typedef struct {
    uint64_t hashes[SIM_KERNEL_LIMIT];
    size_t count;
} sim_kernels;
CUresult sim_need_kernel(sim_kernels *loaded, const long long *choices, size_t count);
static inline long long sim_alignment(const void *address) {
    uintptr_t bits = (uintptr_t)address | 256;
    return bits & -bits;
}

/* user_objects.c */
typedef struct {
    CUhostFn destroy;
    void *data;
    long callers_references, holders;
} sim_user_object;

void sim_hold_user_object(sim_user_objects *holder, CUuserObject handle);
void sim_drop_user_objects(sim_user_objects *holder);
void sim_destroy_if_unused(CUuserObject handle);

/* races.c: an access by the host lasts from the first call to the second */
sim_stream *sim_begin_host_access(sim_access access);
void sim_end_host_access(sim_stream *host);

/* footprints.c */
void sim_touched(sim_access access); /* by the running work, within what it reaches */

/* numbers.c: everything is computed in double */
typedef enum { SIM_F16, SIM_BF16, SIM_F32, SIM_F64, SIM_E4M3, SIM_E5M2 } sim_type; /* the last two are only read */
size_t sim_itemsize(sim_type type);
double sim_read(const void *bytes, sim_type type, size_t index);
void sim_write(void *bytes, sim_type type, size_t index, double value);
double sim_scale(const void *factor, sim_type type);
double sim_to_tf32(double value);
double *sim_load(const void *address, sim_type type, size_t count, bool tf32); /* to be freed; NULL on a bad address */
void sim_multiply_add(size_t m, size_t n, size_t k, const double *a, const double *b, double *out);
