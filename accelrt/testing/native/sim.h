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

/* guests.c */
extern __thread bool sim_guest; /* set while the runtime's stand-in calls the driver */
bool sim_is_guest_code(const void *address);
void sim_refuse_guest_kernels(const void *caller); /* if that is torch, it does not return: hold no lock */
#define SIM_NO_KERNELS "accelrt's simulator does not run torch's kernels: compute on the CPU, and copy contiguous tensors"

/* calls.c: counting, failing and holding calls */
typedef struct sim_site {
    const char *name;
    struct sim_site *next;
    bool listed;
    long count;
} sim_site;

int sim_begin(sim_site *site, int usual_failure, const void *caller);
void sim_end(int *injected);
/* Note a mistake that real hardware would punish. Returns `code`. */
int sim_violation(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets `injected` to the failure that a test asked for, or 0. A call that gives something up, or waits,
   does its work and then returns `injected`. One that cannot fail has 0 as its usual failure. */
#define SIM_CALL(usual_failure) \
    static sim_site site = {.name = __func__}; \
    int injected __attribute__((cleanup(sim_end))) = sim_begin(&site, usual_failure, __builtin_return_address(0))
#define SIM_MAY_FAIL(usual_failure) \
    SIM_CALL(usual_failure); \
    if (injected) return injected

/* What accelrt.testing sets, in the order of its own declaration. */
typedef struct {
    long devices;
    long transfer_limit;
    long nrt_minor;
    long nrt_cores;
    long nrt_family;
    /* Python's part: it reads kernels and NEFFs, and runs the functions that stand for them. */
    int (*describe_kernel)(const void *image, size_t size, const char *name, int *sizes, int capacity);
    int (*run_kernel)(const char *name, const unsigned *dimensions, const void *arguments);
    long (*describe_model)(void *model, const void *neff, size_t size);
    int (*run_model)(long key, void **buffers);
} sim_settings;
extern sim_settings sim;

/* handles.c: a handle is a number that is never used twice, so a stale one is always caught */
void *sim_new(const char *kind, size_t size, void *handle_out);
void *sim_find(const char *kind, const void *handle);
void *sim_get(const char *kind, const void *handle); /* a miss is a violation */
void *sim_next(const char *kind, size_t *position);
bool sim_delete(const char *kind, const void *handle);
void sim_tally(const char *kind, long change);

/* contexts.c */
typedef struct {
    CUcontext handle;
    CUstream default_stream;
    int device;
    bool primary;
} sim_context;

enum { SIM_STACK_LIMIT = 64, SIM_DEVICE_LIMIT = 16 };
typedef struct {
    CUcontext contexts[SIM_STACK_LIMIT];
    int depth;
    bool set_by_runtime; /* the lowest one, which the runtime leaves current for good */
    CUstreamCaptureMode capture_mode;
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
} sim_block;

CUresult sim_allocate(sim_block_kind kind, size_t size, void **address);
CUresult sim_free(sim_block_kind kind, const void *address);
const sim_block *sim_block_at(const void *address);
size_t sim_used_bytes(int device);
void *sim_device_bytes(const void *address, size_t size); /* NULL, and a violation, unless a device can reach it */
void *sim_any_bytes(const void *address, size_t size);    /* ordinary host memory will do too */

/* streams.c: work runs only when something waits for it */
typedef CUresult (*sim_action)(const void *payload);
typedef struct sim_work {
    struct sim_work *next;
    sim_action action;
    size_t size;
    _Alignas(16) char payload[];
} sim_work;

typedef struct {
    sim_work *first, *last;
} sim_queue;

typedef struct {
    CUstream handle;
    CUcontext context;
    sim_queue queue;
    long enqueued, finished, polled;
    CUresult error;
    CUgraph capture;
    bool unjoined;
} sim_stream;

typedef struct {
    CUuserObject *handles; /* once for each time that it is held */
    size_t count;
} sim_user_objects;

typedef struct {
    sim_queue queue;
    sim_user_objects user_objects;
    CUstream origin;
    CUstreamCaptureMode mode;
    bool invalidated;
} sim_graph;

sim_stream *sim_stream_of(CUstream handle);
void sim_append(sim_queue *queue, sim_action action, const void *payload, size_t size);
void sim_clear(sim_queue *queue);
CUresult sim_enqueue(CUstream handle, sim_action action, const void *payload, size_t size);
void sim_run_until(sim_stream *stream, long position);
CUresult sim_wait(sim_stream *stream, long position);
CUresult sim_poll(sim_stream *stream, long position);
CUresult sim_break_capture(CUgraph capture);
CUresult sim_unsafe_call(void); /* one that a capture in the global mode forbids */

/* numbers.c: everything is computed in double */
typedef enum { SIM_F16, SIM_BF16, SIM_F32, SIM_F64 } sim_type;
size_t sim_itemsize(sim_type type);
double sim_read(const void *bytes, sim_type type, size_t index);
void sim_write(void *bytes, sim_type type, size_t index, double value);
double sim_scale(const void *factor, sim_type type);
double sim_to_tf32(double value);
double *sim_load(const void *address, sim_type type, size_t count, bool tf32); /* to be freed; NULL on a bad address */
void sim_multiply_add(size_t m, size_t n, size_t k, const double *a, const double *b, double *out);
