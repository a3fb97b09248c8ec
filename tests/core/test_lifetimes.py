"""Closing, forking and exiting while something else is going on."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import support
from support import calls, run_python

import accelrt

pytestmark = pytest.mark.threads
# ThreadSanitizer cannot follow a child that starts threads.
forks = pytest.mark.skipif(support.sanitized, reason="a child may inherit a sanitizer's locks while they are held")


@pytest.mark.parametrize("make", calls.EVERY)
def test_close_beside_a_running_call(make, simulator):
    use = make()
    simulator.reset()
    with ThreadPoolExecutor(3) as pool:
        with simulator.hold(use.inside):
            running = pool.submit(use.run)
            simulator.held(1)
            for closing in [pool.submit(use.owner.close) for _ in range(2)]:
                closing.result()
            if use.kept:
                simulator.leaks()
            assert use.release not in simulator.calls
        running.result()
    if use.kept:
        simulator.leaks()
    assert simulator.calls[use.release] == 1
    if make is not calls.registration:
        with pytest.raises(accelrt.Closed):
            use.run()


@pytest.mark.parametrize("make", [make for make in calls.EVERY if make is not calls.array])
def test_the_last_reference_goes_beside_a_running_call(make, simulator):
    use = make()
    release = use.release
    simulator.reset()
    with ThreadPoolExecutor(1) as pool:
        with simulator.hold(use.inside):
            running = pool.submit(use.run)
            simulator.held(1)
            del use
            gc.collect()
            assert release not in simulator.calls
        running.result()
    del running
    assert simulator.leaks() == {} and simulator.calls[release] == 1


@pytest.mark.simulator
@pytest.mark.parametrize("inside", ["held", "looping"])
def test_exit_with_live_handles_and_daemon_threads(inside):
    code = """
        import atexit
        from support import calls
        uses = [make() for make in calls.EVERY]
        uses.append(uses)
        atexit.register(uses[0].run if sys.argv[1] == "looping" else gc.collect)
        def loop(use):
            while True:
                use.run()
        # Those that call back into Python would take a thread's life while it has the simulator's lock.
        busy = [make() for make in calls.EVERY if sys.argv[1] == "held" or make not in calls.WITH_STAND_INS]
        holds = [simulator.hold(name) for name in {use.inside for use in busy} if sys.argv[1] == "held"]
        for hold in holds:
            hold.__enter__()
        for use in busy:
            threading.Thread(target=loop, args=(use,), daemon=True).start()
        simulator.held(len(busy) if holds else 0)
        time.sleep(0.05)
    """
    assert run_python(code, inside).stderr == ""


def test_exit_with_enqueued_work_and_an_open_capture():
    code = """
        stream, other, x = cuda.Stream(), cuda.Stream(), cuda.empty(1 << 20)
        exported, blas = x.__dlpack__(), cublas.Blas(stream)
        x.fill_async(1, stream)
        graph = other.capture().__enter__()
    """
    assert run_python(code).stderr == ""


FORK = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
def in_child(work):
    if not (child := os.fork()):
        signal.alarm(30)
        work()
        sys.stdout.flush()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@forks
def test_a_forked_child_is_refused_and_frees_nothing():
    code = """
from support import calls
makers = [calls.stream, calls.array, calls.blas] if "simulator" not in globals() else calls.EVERY
uses = [make() for make in makers]
def child():
    for attempt in (*(use.run for use in uses), *makers, cuda.init):
        with pytest.raises(accelrt.ForkError, match="spawn"):
            attempt()
    if "simulator" in globals():
        simulator.reset()
    for use in uses:
        use.owner.close()
    uses.clear(), gc.collect()
    print(cuda.device_uuid(), globals().get("simulator") and simulator.calls or None)
in_child(child)
for use in uses:
    use.run()
"""
    assert run_python(FORK + code).stdout == "None None\n"


@forks
@pytest.mark.simulator
def test_fork_while_locks_are_held_and_the_pool_is_busy(tmp_path):
    code = f"""
from support import calls
from concurrent.futures import ThreadPoolExecutor
data = np.random.default_rng(0).integers(256, size=9 << 20, dtype="uint8")
data.tofile("{tmp_path}/data")
plain, vendor = cufile.File("{tmp_path}/data"), cufile.File("{tmp_path}/data", backend="cufile")
back = np.empty_like(data)
plain.submit_read(back).result()
gemm = calls.blas()
def child():
    for attempt in (gemm.run, neuron.init, lambda: vendor.read(back), lambda: plain.route and cuda.Stream()):
        with pytest.raises(accelrt.ForkError):
            attempt()
    mine = np.zeros_like(data)
    assert plain.read(mine) == plain.submit_read(mine).result() == len(data) and (mine == data).all()
    print("host I/O works")
with ThreadPoolExecutor(3) as pool:
    with simulator.hold("cublasSgemm_v2"), simulator.hold("cuFileRead"), simulator.hold("nrt_init"):
        tasks = [pool.submit(gemm.run), pool.submit(vendor.read, back), pool.submit(neuron.init)]
        simulator.held(4)
        in_child(child)
    print([task.exception() for task in tasks], (back == data).all())
"""
    assert run_python(FORK + code, env={"ACCELRT_IO_THREADS": 2}).stdout == "host I/O works\n[None, None, None] True\n"


@forks
def test_a_child_forked_before_first_use_is_free():
    code = "accelrt.load('cuda'), neuron.core_count()\nin_child(lambda: print(cuda.to_device([1, 2]).numpy()))"
    assert run_python(FORK + code).stdout == "[1 2]\n"


PLAN = """
import ctypes
counter = np.zeros(1, "uint8")
plan = accelrt.Plan()
plan.write(cufile.File(sys.argv[1], "w"), counter, stride=1)
endless = accelrt.Plan()
endless.read(cufile.File("/dev/zero"), counter, stride=1)
def start(plan):
    counter[0] = 1
    threading.Thread(target=plan.run, args=[1 << 60], daemon=True).start()
    while counter[0] and not os.path.getsize(sys.argv[1]):
        time.sleep(0.001)
"""

# It keeps the GIL for several of the periods in which a plan looks for signals.
WATCHER = """
#include <sys/stat.h>
#include <unistd.h>
static long size(const char *path) { struct stat facts; return stat(path, &facts), facts.st_size; }
int keeps_growing(const char *path) {
    usleep(200000);
    long before = size(path);
    for (int patience = 10000; patience && size(path) == before; patience--) usleep(1000);
    return size(path) > before;
}
"""


def test_a_plan_runs_on_while_another_thread_keeps_the_gil_and_exits(tmp_path):
    watcher = support.compile_library(WATCHER, tmp_path / "lib.so")
    code = f"start(plan)\nprint(ctypes.PyDLL('{watcher}').keeps_growing(sys.argv[1].encode()))"
    assert run_python(PLAN + code, tmp_path / "file", devices=False).stdout == "1\n"


def test_an_export_can_be_dropped_after_the_interpreter_has_gone():
    code = """
        import ctypes
        api = ctypes.pythonapi
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        capsule, used = ctypes.py_object(cuda.empty(1).__dlpack__(max_version=(1, 0))), b"used_dltensor_versioned"
        tensor = ctypes.c_void_p(api.PyCapsule_GetPointer(capsule, b"dltensor_versioned"))
        api.PyCapsule_SetName(capsule, used)
        deleter = ctypes.c_void_p.from_address(tensor.value + 16)
        ctypes.CDLL(None)["__cxa_atexit"](deleter, tensor, tensor)  # with no owner, a sanitizer drops the argument
    """
    assert run_python(code).stderr == ""


@forks
def test_a_child_runs_a_plan_that_another_thread_was_running(tmp_path):
    code = """
def child():
    print(endless.run(3))
    start(endless)
    with pytest.raises(accelrt.Busy):
        endless.run()
start(endless)
in_child(child)
with pytest.raises(accelrt.Busy):
    endless.run()
"""
    assert run_python(FORK + PLAN + code, tmp_path / "file", devices=False).stdout == "3\n"


# An exit that waits for a plan sleeps, and no other does.
NO_SLEEP = "int usleep(unsigned microseconds) { __builtin_trap(); }"


@forks
@pytest.mark.skipif(support.sanitized, reason="needs a preload of its own")
def test_a_fork_from_a_signal_handler_inside_a_plan(tmp_path):
    code = """
def fork(*_):
    with pytest.raises(accelrt.Busy):
        endless.run()
    if child := os.fork():
        os._exit(os.waitpid(child, 0)[1] != 0)
    with pytest.raises(accelrt.Busy):
        endless.run()
    raise KeyboardInterrupt
signal.signal(signal.SIGALRM, fork)
signal.setitimer(signal.ITIMER_REAL, 0.2)
with pytest.raises(KeyboardInterrupt):
    endless.run(1 << 60)
print(endless.run(3))
"""
    environment = {"LD_PRELOAD": support.compile_library(NO_SLEEP, tmp_path / "lib.so")}
    assert run_python(FORK + PLAN + code, tmp_path / "file", devices=False, env=environment).stdout == "3\n"


def test_threads_share_a_stream_and_its_arrays(blas):
    def add_up(_):
        total, one = support.filled((1, 1), 0), support.filled((1, 1), 1)
        for step in range(400):
            blas.gemm(one, shared, total, beta=1)
            blas.gemm(support.filled((1, 1), 0), shared, total, beta=1)
            if step % 150 == 0:
                blas.stream.query(), blas.stream.synchronize(), gc.collect()
        return total.numpy().item()

    shared = support.filled((1, 1), 2)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(add_up, range(6))) == [800] * 6


def test_objects_that_were_never_initialised_do_not_crash():
    code = """
        import contextlib
        modules = accelrt, cuda, cufile, cublas, cublaslt, cudnn, neuron
        public = [getattr(module, name) for module in modules for name in module.__all__]
        classes = [value for value in public if hasattr(value, "close")]
        x = cuda.empty((1, 1))
        for blank in (kind.__new__(kind) for kind in classes):
            names = [name for name in dir(blank) if name[0] != "_" and name != "close"]
            for name in (*names, "__repr__", "__enter__", "close"):
                for arguments in ((), (x,), (x, x), (x, x, x), (blank,), (0, 1, 1)):
                    with contextlib.suppress(Exception):
                        getattr(blank, name)(*arguments)
        print(len(classes))
    """
    assert run_python(code).stdout == "23\n"


SLOW_COMPILER = """
int usleep(unsigned), compiling;
long nvrtcCompileProgram(void) { compiling = 1; usleep(500000); return compiling = 0; }
__attribute__((destructor)) static void tear_down(void) { if (compiling) __builtin_trap(); }
"""


@forks
@pytest.mark.simulator
def test_fork_and_exit_during_a_compile(tmp_path):
    code = """
import ctypes
compiling = ctypes.c_int.in_dll(ctypes.CDLL(accelrt.load("nvrtc").path), "compiling")
in_child(lambda: print(nvrtc.compile("").ptx))
threading.Thread(target=nvrtc.compile, args=[""], daemon=True).start()
while not compiling.value:
    time.sleep(0.001)
in_child(lambda: print(pytest.raises(accelrt.ForkError, nvrtc.compile, "").typename))
"""
    library = support.fake_library("nvrtc", tmp_path / "lib.so", extra=SLOW_COMPILER)
    assert run_python(FORK + code, env={"ACCELRT_LIB_NVRTC": library}).stdout == "b''\nForkError\n"
