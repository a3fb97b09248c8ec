"""The native threads that share large transfers. They start on first need, and again in a forked child."""

from libc.stdint cimport uint64_t
from libc.stdio cimport FILE, fclose, fopen, fscanf
from libc.stdlib cimport atoi, getenv

from accelrt._core.threads cimport (
    atomic_load,
    atomic_store,
    pthread_atfork,
    pthread_cond_broadcast,
    pthread_cond_init,
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_create,
    pthread_detach,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
    pthread_t,
)


cdef extern from "<sched.h>" nogil:
    ctypedef struct cpu_set_t:
        pass
    int sched_getaffinity(int process, size_t size, cpu_set_t* cpus)
    int CPU_COUNT(cpu_set_t* cpus)

cdef extern from "<signal.h>" nogil:
    ctypedef struct sigset_t:
        pass
    enum:
        SIG_SETMASK
    int sigfillset(sigset_t* signals)
    int pthread_sigmask(int how, const sigset_t* signals, sigset_t* previous)

cdef enum:
    DEFAULT_LIMIT = 16  # enough to fill a disk
    HARD_LIMIT = 256

cdef struct Job:
    Work work
    void* argument
    int vacancies
    int helpers
    Job* older

cdef pthread_mutex_t mutex
cdef pthread_cond_t job_posted, helper_left
cdef Job* newest
cdef int started
cdef uint64_t size


cdef void reset() noexcept nogil:
    global newest, started, size
    pthread_mutex_init(&mutex, NULL)
    pthread_cond_init(&job_posted, NULL)
    pthread_cond_init(&helper_left, NULL)
    newest, started, size = NULL, 0, 0


reset()
pthread_atfork(NULL, NULL, reset)


cdef int usable_cpus() noexcept nogil:
    cdef cpu_set_t cpus
    cdef int count = CPU_COUNT(&cpus) if sched_getaffinity(0, sizeof(cpus), &cpus) == 0 else DEFAULT_LIMIT
    cdef long quota = 0, period = 0
    cdef FILE* limits = fopen("/sys/fs/cgroup/cpu.max", "re")
    if limits != NULL:
        if fscanf(limits, "%ld %ld", &quota, &period) == 2 and quota > 0 and period > 0:
            count = <int>min(<long>count, (quota + period - 1) // period)
        fclose(limits)
    return count


cdef int pool_size() noexcept nogil:
    """How many threads share one transfer, the caller among them."""
    cdef const char* setting
    cdef int wanted
    if atomic_load(&size) == 0:
        setting = getenv("ACCELRT_IO_THREADS")
        wanted = atoi(setting) if setting != NULL else 0
        atomic_store(&size, min(wanted, <int>HARD_LIMIT) if wanted > 0 else min(usable_cpus(), <int>DEFAULT_LIMIT))
    return <int>atomic_load(&size)


def thread_count():
    """How many threads share a large transfer: the CPUs that the process may use, or ACCELRT_IO_THREADS."""
    return pool_size()


cdef void* serve(void* unused) noexcept nogil:
    cdef Job* job
    pthread_mutex_lock(&mutex)
    while True:
        job = newest
        while job != NULL and job.vacancies == 0:
            job = job.older
        if job == NULL:
            pthread_cond_wait(&job_posted, &mutex)
            continue
        job.vacancies -= 1
        job.helpers += 1
        pthread_mutex_unlock(&mutex)
        job.work(job.argument, False)
        pthread_mutex_lock(&mutex)
        job.helpers -= 1
        pthread_cond_broadcast(&helper_left)


cdef void start_helpers(int wanted) noexcept nogil:
    """If the system refuses a thread, the others do its share."""
    global started
    cdef sigset_t every, previous
    cdef pthread_t thread
    sigfillset(&every)
    pthread_sigmask(SIG_SETMASK, &every, &previous)
    while started < wanted and pthread_create(&thread, NULL, serve, NULL) == 0:
        pthread_detach(thread)
        started += 1
    pthread_sigmask(SIG_SETMASK, &previous, NULL)


cdef void run_together(Work work, void* argument, int threads) noexcept nogil:
    """The caller works too, and waits only for helpers that have begun, so a busy pool delays nobody."""
    global newest
    cdef Job job = Job(work, argument, threads - 1, 0, NULL)
    cdef Job** link = &newest
    if threads < 2:
        work(argument, True)
        return
    pthread_mutex_lock(&mutex)
    if started < job.vacancies:
        start_helpers(job.vacancies)
    job.older, newest = newest, &job
    pthread_mutex_unlock(&mutex)
    for _ in range(threads - 1):
        pthread_cond_signal(&job_posted)

    work(argument, True)

    pthread_mutex_lock(&mutex)
    while link[0] != &job:
        link = &link[0].older
    link[0] = job.older
    while job.helpers:
        pthread_cond_wait(&helper_left, &mutex)
    pthread_mutex_unlock(&mutex)
