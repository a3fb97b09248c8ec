/* Runs a kernel that was compiled for the CPU. Blocks run in turn, and each thread of a block is a fiber with a stack
   of its own. A warp runs as far as it can before the next begins, so a missing barrier tends to show.
   The functions that such a kernel calls are declared in testing/device/simulated_cuda.h. */
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "core.h"

/* The sanitizers cannot follow a change of stack. */
#define CHANGES_STACK __attribute__((noinline, no_sanitize("address", "thread")))

enum { THREAD_LIMIT = 1024, WARP = 32, STACK_BYTES = 640 << 10, GUARD_BYTES = 64 << 10 };
enum { SHARED_LIMIT = 227 << 10, SHARED_MARGIN = 4096, PAUSE_LIMIT = 10000000 };

typedef void *landing[5]; /* for __builtin_setjmp, which unlike swapcontext makes no system call */

typedef struct {
    enum { READY, PAUSED, AT_BARRIER, AT_WARP, DONE } state;
    bool started;
    landing resume;
    char *stack;
    unsigned index[3], mask, met;
    uint64_t value, seen[WARP];
} fiber;

struct {
    unsigned thread[3], block[3], block_dim[3], grid_dim[3];
} sim_place;
_Alignas(1024) char sim_dynamic_shared[SHARED_LIMIT + SHARED_MARGIN];

static fiber fibers[THREAD_LIMIT], *running;
static unsigned fiber_count;
static landing scheduler;
static void (*kernel)(const char *arguments);
static const char *arguments;
static char failure[SIM_TEXT_BYTES];

CHANGES_STACK static void leap(landing to) { __builtin_longjmp(to, 1); }

CHANGES_STACK static void wait_as(int state) {
    running->state = state;
    if (!__builtin_setjmp(running->resume)) leap(scheduler);
}

__attribute__((format(printf, 1, 2))) static void note_failure(const char *format, ...) {
    const unsigned *thread = sim_place.thread, *block = sim_place.block;
    int used = snprintf(failure, sizeof failure, "block (%u, %u, %u)", block[0], block[1], block[2]);
    if (running) used += sprintf(failure + used, ", thread (%u, %u, %u),", thread[0], thread[1], thread[2]);
    va_list values;
    va_start(values, format);
    vsnprintf(failure + used, sizeof failure - used, format, values);
    va_end(values);
}

CHANGES_STACK void sim_trap(const char *why) {
    note_failure(" %s", why);
    leap(scheduler);
}

CHANGES_STACK void sim_assert_fail(const char *claim, const char *file, unsigned line, const char *function) {
    note_failure(" failed assert(%s) at %s:%u", claim, file, line);
    leap(scheduler);
}

CHANGES_STACK void sim_pause(void) { wait_as(PAUSED); }

/* Returns how many threads voted yes, and in the high half how many voted. */
CHANGES_STACK uint64_t sim_barrier(bool vote) {
    running->value = vote;
    wait_as(AT_BARRIER);
    return running->value;
}

/* Returns each lane's value. `met` gets the lanes of the mask that took part. */
CHANGES_STACK const uint64_t *sim_meet_warp(unsigned mask, uint64_t value, unsigned *met) {
    if (!(mask >> (running - fibers) % WARP & 1)) sim_trap("is not in the mask that it gave to a warp's operation");
    running->mask = mask, running->value = value;
    wait_as(AT_WARP);
    *met = running->met;
    return running->seen;
}

CHANGES_STACK static void live(void) {
    for (;;) {
        kernel(arguments);
        wait_as(DONE);
    }
}

CHANGES_STACK static void start(fiber *thread) {
    static ucontext_t context;
    thread->started = true;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = thread->stack + GUARD_BYTES, .ss_size = STACK_BYTES - GUARD_BYTES};
    context.uc_link = NULL;
    makecontext(&context, live, 0);
    setcontext(&context);
}

CHANGES_STACK static void resume(fiber *thread) {
    running = thread;
    for (int axis = 0; axis < 3; axis++) sim_place.thread[axis] = thread->index[axis];
    if (!__builtin_setjmp(scheduler)) running->started ? leap(running->resume) : start(running);
    running = NULL;
}

/* Release the lanes that wait with this one's mask, if none of it is still to come. */
static bool meet(fiber *lanes, unsigned count, unsigned mask) {
    uint64_t values[WARP];
    unsigned met = 0;
    memset(values, 0xFF, sizeof values);
    for (unsigned lane = 0; lane < count; lane++) {
        if (!(mask >> lane & 1) || lanes[lane].state == DONE) continue;
        if (lanes[lane].state != AT_WARP || lanes[lane].mask != mask) return false;
        values[lane] = lanes[lane].value, met |= 1u << lane;
    }
    for (unsigned lane = 0; lane < count; lane++) {
        if (!(met >> lane & 1)) continue;
        memcpy(lanes[lane].seen, values, sizeof values);
        lanes[lane].state = READY, lanes[lane].met = met;
    }
    return true;
}

static void run_warp(fiber *lanes, unsigned count) {
    for (bool released = true; released;) {
        released = false;
        for (unsigned lane = 0; lane < count && !*failure; lane++)
            if (lanes[lane].state == READY) resume(&lanes[lane]);
        for (unsigned lane = 0; lane < count && !*failure; lane++)
            if (lanes[lane].state == AT_WARP) released |= meet(lanes, count, lanes[lane].mask);
    }
}

static void run_block(void) {
    long pauses = 0;
    for (unsigned index = 0; index < fiber_count; index++) fibers[index].state = READY;
    while (!*failure) {
        uint64_t in_state[DONE + 1] = {0}, votes = 0;
        for (unsigned first = 0; first < fiber_count; first += WARP)
            run_warp(fibers + first, fiber_count - first < WARP ? fiber_count - first : WARP);
        for (fiber *each = fibers; each < fibers + fiber_count; each++)
            in_state[each->state]++, votes += each->state == AT_BARRIER && each->value;
        if (*failure || in_state[DONE] == fiber_count) return;
        if ((pauses += in_state[PAUSED]) > PAUSE_LIMIT)
            note_failure(" spins on an atomic, perhaps for another block: blocks run one after another here");
        else if (!in_state[PAUSED] && in_state[AT_WARP])
            note_failure(" would hang: a warp's operation waits for a lane that is at another, or at __syncthreads");
        for (fiber *each = fibers; each < fibers + fiber_count; each++) {
            if (each->state != (in_state[PAUSED] ? PAUSED : AT_BARRIER)) continue;
            each->state = READY, each->value = in_state[AT_BARRIER] << 32 | votes;
        }
    }
}

static void run_grid(size_t shared_bytes) {
    unsigned *block = sim_place.block, *grid = sim_place.grid_dim;
    char *margin = sim_dynamic_shared + shared_bytes;
    for (block[2] = 0; block[2] < grid[2]; block[2]++)
        for (block[1] = 0; block[1] < grid[1]; block[1]++)
            for (block[0] = 0; block[0] < grid[0]; block[0]++) {
                memset(sim_dynamic_shared, 0xFF, shared_bytes + SHARED_MARGIN);
                run_block();
                if (!*failure && (margin[0] != (char)0xFF || memcmp(margin, margin + 1, SHARED_MARGIN - 1)))
                    note_failure(" wrote past its %zu bytes of dynamic shared memory", shared_bytes);
                if (*failure) return;
            }
}

static bool make_fibers(const unsigned *extents) {
    fiber_count = extents[0] * extents[1] * extents[2];
    for (unsigned index = 0; index < fiber_count; index++) {
        fiber *each = &fibers[index];
        each->started = false;
        each->index[0] = index % extents[0], each->index[1] = index / extents[0] % extents[1];
        each->index[2] = index / extents[0] / extents[1];
        if (each->stack) continue;
        char *stack = mmap(NULL, STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (stack == MAP_FAILED) return false;
        if (mprotect(stack + GUARD_BYTES, STACK_BYTES - GUARD_BYTES, PROT_READ | PROT_WRITE)) return false;
        each->stack = stack;
    }
    return true;
}

static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
static struct sigaction usual_actions[SIM_COUNT(faults)];
static pthread_t runner;

static void restore_actions(void) {
    for (size_t index = 0; index < SIM_COUNT(faults); index++) sigaction(faults[index], &usual_actions[index], NULL);
}

CHANGES_STACK static void on_fault(int signal, siginfo_t *facts, void *context) {
    char *address = facts->si_addr;
    if (!running || !pthread_equal(pthread_self(), runner)) return restore_actions(); /* it faults again, to them */
    if (signal == SIGSEGV && sim_open_piece(address)) return;
    if (signal == SIGFPE) note_failure(" divided an integer by zero");
    else if (signal == SIGILL) note_failure(" reached code whose behaviour is undefined");
    else if (address >= running->stack && address < running->stack + GUARD_BYTES) note_failure(" overflowed its stack");
    else if (!address) note_failure(" used a null or misaligned address");
    else note_failure(" used %p, which is not live device memory", address);
    leap(scheduler);
}

/* For accelrt.testing. `dimensions` are the grid, the block and the shared memory. Returns why it failed, or "". */
const char *sim_run_compiled(void (*thread)(const char *), const unsigned *dimensions, const char *values) {
    static char fault_stack[256 << 10];
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    stack_t usual_stack;
    if (dimensions[6] > SHARED_LIMIT || !make_fibers(dimensions + 3)) return "needs more memory than there is";
    memcpy(sim_place.grid_dim, dimensions, sizeof sim_place.grid_dim);
    memcpy(sim_place.block_dim, dimensions + 3, sizeof sim_place.block_dim);
    kernel = thread, arguments = values, runner = pthread_self(), *failure = 0;
    sigaltstack(&(stack_t){.ss_sp = fault_stack, .ss_size = sizeof fault_stack}, &usual_stack);
    for (size_t index = 0; index < SIM_COUNT(faults); index++) sigaction(faults[index], &action, &usual_actions[index]);
    run_grid(dimensions[6]);
    restore_actions();
    sigaltstack(&usual_stack, NULL);
    const void *stray = sim_shut_pieces();
    if (stray && !*failure) snprintf(failure, sizeof failure, "wrote to %p, which is outside any allocation", stray);
    return failure;
}
