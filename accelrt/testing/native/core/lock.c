/* The one lock. Its holder may be running Python, so no thread waits for it with the GIL held. */
#include <dlfcn.h>
#include <pthread.h>

#include "sim.h"

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct {
    int (*is_running)(void);
    int (*holds_gil)(void);
    void *(*release_gil)(void);
    void (*take_gil)(void *thread);
} python;

static void renew_lock(void) { lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; }

__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, renew_lock);
    python.is_running = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    python.holds_gil = dlsym(RTLD_DEFAULT, "PyGILState_Check");
    python.release_gil = dlsym(RTLD_DEFAULT, "PyEval_SaveThread");
    python.take_gil = dlsym(RTLD_DEFAULT, "PyEval_RestoreThread");
}

/* Once Python has ended, PyGILState_Check says yes to every thread. */
bool sim_holds_gil(void) { return python.is_running && python.is_running() && python.holds_gil(); }

/* The GIL is given up only if need be, since the caller may hold a lock that the GIL's next owner will want. */
void sim_lock(void) {
    if (!pthread_mutex_trylock(&lock)) return;
    void *thread = sim_holds_gil() ? python.release_gil() : NULL;
    pthread_mutex_lock(&lock);
    if (thread) python.take_gil(thread);
}

void sim_unlock(void) { pthread_mutex_unlock(&lock); }
