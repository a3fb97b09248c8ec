/* The one lock. torch waits for it with the GIL held, and often its allocator's lock too. Keeping the GIL would stop
   a holder that is running Python. Giving it up lets another thread take it into a wait for that allocator's lock,
   and never hand it back. So it is given up only to a holder that needs it. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "sim.h"

/* After that long the holder is taken to be in Python unannounced, as in a user's own host function. */
enum { PATIENCE_MILLISECONDS = 2000 };

static atomic_int holder_needs_gil;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct {
    int (*is_running)(void);
    int (*holds_gil)(void);
    void *(*release_gil)(void);
    void (*take_gil)(void *thread);
} python;

static void renew_lock(void) {
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    holder_needs_gil = 0;
}

__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, renew_lock);
    python.is_running = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    python.holds_gil = dlsym(RTLD_DEFAULT, "PyGILState_Check");
    python.release_gil = dlsym(RTLD_DEFAULT, "PyEval_SaveThread");
    python.take_gil = dlsym(RTLD_DEFAULT, "PyEval_RestoreThread");
}

/* Once Python has ended, PyGILState_Check says yes to every thread. */
bool sim_holds_gil(void) { return python.is_running && python.is_running() && python.holds_gil(); }

void sim_enter_python(void) { holder_needs_gil++; }
void sim_leave_python(void) { holder_needs_gil--; }

static bool lock_within_a_millisecond(void) {
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_nsec += 1000000;
    limit.tv_sec += limit.tv_nsec / 1000000000;
    limit.tv_nsec %= 1000000000;
    return !pthread_mutex_timedlock(&lock, &limit);
}

static void lock_with_gil(void) {
    for (int waited = 0; !holder_needs_gil && waited < PATIENCE_MILLISECONDS; waited++)
        if (lock_within_a_millisecond()) return;
    void *thread = python.release_gil();
    pthread_mutex_lock(&lock);
    sim_enter_python();
    python.take_gil(thread);
    sim_leave_python();
}

void sim_lock(void) {
    if (!pthread_mutex_trylock(&lock)) return;
    if (sim_holds_gil()) lock_with_gil();
    else pthread_mutex_lock(&lock);
}

void sim_unlock(void) { pthread_mutex_unlock(&lock); }

void sim_lock_for_python(void) {
    sim_lock();
    sim_enter_python();
}

void sim_unlock_for_python(void) {
    sim_leave_python();
    sim_unlock();
}
