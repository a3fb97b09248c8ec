"""The queue beside forks, signals, the exit, green threads and a system that refuses things.

These run in other processes, on the engine that ACCELRT_IO_ENGINE chooses.
"""

import os
import sys
import textwrap
from importlib.util import find_spec

import pytest
from support import compile_library, run, run_python, sanitized
from support.queues import PATIENCE, run_on_host

pytestmark = pytest.mark.threads
# ThreadSanitizer cannot follow a child that starts threads, and it puts off signals.
forks = pytest.mark.skipif(sanitized, reason="a child may inherit a sanitizer's locks while they are held")
signals = pytest.mark.skipif("tsan" in os.environ.get("LD_PRELOAD", ""), reason="not under ThreadSanitizer")

HELPERS = """
import mmap, warnings
warnings.simplefilter("ignore", DeprecationWarning)
def round_trip(name, queue=None):
    source, back = mmap.mmap(-1, 8192, mmap.MAP_PRIVATE), mmap.mmap(-1, 8192, mmap.MAP_PRIVATE)
    source[:] = os.urandom(8192)
    assert (queue or cufile.default_queue()).write([(name, source, 0)], direct=True).result() == [8192]
    with cufile.File(name, direct=True) as file:
        assert file.submit_read(back).result() == 8192 and back[:] == source[:]
def in_child(work):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def child(tmp_path):
    def run_there(code, *arguments, devices=False, **options):
        code = HELPERS + textwrap.dedent(code)
        done = (run_python if devices else run_on_host)(code, *arguments, cwd=tmp_path, timeout=PATIENCE, **options)
        assert done.stderr == ""
        return done.stdout

    return run_there


def test_the_environment_chooses_the_engine(child):
    code = """
        print(cufile.default_queue().engine, cufile.Queue().engine, "ACCELRT_IO_ENGINE" in cufile.Queue().engine_reason)
    """
    assert child(code, env={"ACCELRT_IO_ENGINE": "threads"}) == "threads threads True\n"
    code = """
        import pytest
        pytest.raises(ValueError, cufile.Queue).match("ACCELRT_IO_ENGINE")
        print(cufile.Queue(4, "threads").depth)
    """
    assert child(code, env={"ACCELRT_IO_ENGINE": "libaio"}) == "4\n"


IO_URING_SETUP, IO_URING_ENTER = 425, 426


@pytest.mark.parametrize("call", [IO_URING_SETUP, IO_URING_ENTER], ids=["setup", "enter"])
def test_where_io_uring_is_blocked_the_threads_serve_and_say_why(child, call):
    code = """
        import ctypes, errno, pytest, struct
        LOAD, JUMP_IF_EQUAL, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
        NO_NEW_PRIVILEGES, SECCOMP, FILTER = 38, 22, 2
        steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, int(sys.argv[1]))]
        steps += [(RETURN, 0, 0, FAIL | errno.EPERM), (RETURN, 0, 0, ALLOW)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
        assert prctl(SECCOMP, ctypes.c_long(FILTER), struct.pack("HP", len(steps), ctypes.addressof(program))) == 0

        pytest.raises(accelrt.Unsupported, cufile.Queue, engine="io_uring").match("io_uring")
        with cufile.Queue() as queue:
            round_trip("file", queue)
            print(queue.engine, cufile.default_queue().engine, queue.engine_reason)
    """
    output = child(code, call, env={"ACCELRT_IO_ENGINE": "auto"})
    assert output.startswith("threads threads ") and "io_uring" in output and "not permitted" in output


@pytest.mark.parametrize("engine", ["io_uring"], indirect=True)
def test_a_ring_that_is_too_deep_for_the_limit_on_locked_memory(child, engine):
    """As before Linux 5.12: io_uring_setup fails from some number of entries on."""
    code = """
        import ctypes, errno, pytest, struct
        LOAD, JUMP_IF_EQUAL, JUMP_IF_ABOVE, RETURN, FAIL, ALLOW = 0x20, 0x15, 0x25, 0x06, 0x50000, 0x7FFF0000
        steps = [(LOAD, 0, 0, 0), (JUMP_IF_EQUAL, 0, 3, 425), (LOAD, 0, 0, 16), (JUMP_IF_ABOVE, 0, 1, 100)]
        steps += [(RETURN, 0, 0, FAIL | errno.ENOMEM), (RETURN, 0, 0, ALLOW)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
        assert prctl(22, ctypes.c_long(2), struct.pack("HP", len(steps), ctypes.addressof(program))) == 0

        pytest.raises(accelrt.Unsupported, cufile.Queue, 1024, "io_uring").match("ulimit -l")
        print(cufile.Queue(1024).engine, cufile.Queue(8).engine)
    """
    assert child(code, env={"ACCELRT_IO_ENGINE": "auto"}) == "threads io_uring\n"


@pytest.mark.parametrize("engine", ["io_uring"], indirect=True)
def test_requests_finish_after_the_rings_read_of_its_eventfd_has_failed(child, engine):
    code = """
        import time
        from support.system_calls import descriptors
        with cufile.Queue() as queue, cufile.File("file", "w", direct=True) as file:
            assert queue.write([(file, mmap.mmap(-1, 4096), 0)]).result() == [4096]
            (alarm,) = [int(name[14:]) for name, target in descriptors().items() if "eventfd" in target]
            kept = os.dup(alarm)
            os.dup2(os.open(os.devnull, os.O_WRONLY), alarm)
            os.eventfd_write(kept, 1)
            while queue.engine == "io_uring":
                time.sleep(0.001)
            os.dup2(kept, alarm)
            assert queue.write([(file, mmap.mmap(-1, 4096), 0)]).result() == [4096]
            print(queue.engine_reason)
    """
    assert "refused it since" in child(code, env={"ACCELRT_IO_ENGINE": engine})


@forks
@pytest.mark.parametrize(
    ("read", "direct"),
    [("file.read(back)", False), ("file.read(back)", True), ("file.submit_read(back).result()", True)],
)
def test_a_fork_from_a_signal_handler_during_a_large_read(child, read, direct):
    """The child returns from the handler into a read whose threads it lacks. It may finish that read or be refused."""
    code = f"""
        back = mmap.mmap(-1, 512 << 20, mmap.MAP_PRIVATE)  # untouched, so the read lasts until signals are looked for
        with cufile.File("large", "w") as file:
            file.write(b"end", len(back) - 3)
        file, forked = cufile.File("large", direct={direct}), []
        def fork(*_):
            forked.append(os.fork())
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
        signal.signal(signal.SIGALRM, fork)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        while not forked:
            try:
                assert {read} == len(back) and back[-3:] == b"end"
            except accelrt.ForkError:
                assert forked == [0]
        round_trip(str(forked[0]))
        back = memoryview(back)[: 8 << 20]
        assert {read} == len(back)
        print(forked[0] and os.waitpid(forked[0], 0)[1])
    """
    assert child(code) == "0\n0\n"


@forks
def test_a_fork_during_another_threads_first_future(child, path):
    """The other thread stops at each import and each call of Python code, and the process forks there."""
    code = """
        import queue
        file, stops, resume = cufile.File("data.bin", direct=True), queue.SimpleQueue(), queue.SimpleQueue()
        seen = set()
        def stop_here(frame, event, argument):
            if frame.f_code.co_name in ("<module>", "__init__", "start") and frame.f_code not in seen:
                seen.add(frame.f_code)
                stops.put(True)
                try:
                    resume.get(timeout=0.5)  # a fork may rightly wait for this thread
                except queue.Empty:
                    pass
        def first_use():
            sys.settrace(stop_here)
            try:
                file.submit_read(mmap.mmap(-1, 4096)).result()
            finally:
                stops.put(False)
        threading.Thread(target=first_use).start()
        while stops.get():
            in_child(lambda: round_trip("file"))
            resume.put(None)
        in_child(lambda: round_trip("file"))
        print("done")
    """
    assert child(code) == "done\n"


@forks
def test_forks_beside_a_busy_queue(child):
    code = """
        queue, stop = cufile.Queue(4), threading.Event()
        def keep_busy(name):
            while not stop.is_set():
                round_trip(name, queue)
        threads = [threading.Thread(target=keep_busy, args=[name]) for name in "ab"]
        for thread in threads:
            thread.start()
        try:
            for _ in range(15):
                in_child(lambda: (round_trip("c", queue), round_trip("c"), queue.close()))
        finally:
            stop.set()
        for thread in threads:
            thread.join()
        print(*sorted(os.listdir()))
    """
    assert child(code) == "a b c\n"


@forks
@pytest.mark.simulator
def test_a_child_neither_runs_nor_awaits_its_parents_batches(child, path):
    code = """
        queue, file = cufile.Queue(1), cufile.File("data.bin", backend="cufile")
        with simulator.hold("cuFileRead"):
            futures = [queue.read([(file, bytearray(4), 0)]), queue.write([("parent's", b"x", 0)])]
            simulator.held(1)
            if not (child := os.fork()):
                signal.alarm(30)
                for future in futures:
                    pytest.raises(accelrt.ForkError, future.result)
                    pytest.raises(accelrt.ForkError, future.abort)
                round_trip("child's", queue)
                queue.close()
                sys.exit()
            print(os.waitpid(child, 0)[1], *sorted(os.listdir()))
        print([future.result() for future in futures])
    """
    assert child(code, devices=True) == "0 child's data.bin\n[[4], [1]]\n"


LATE_WRITES = """
def write_late(name):
    with cufile.File(name, "w") as file:
        assert file.submit_write(b"awaited").result() == 7
        file.submit_write(bytes(8 << 20), 7)
    cufile.Queue().write([(name + " by path", bytes(8 << 20), 7)])
"""


def sizes_in(folder):
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != "warm"}


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize(
    "start",
    [
        "import atexit; atexit.register(write_late, 'late')",
        "threading.Thread(target=lambda: (threading.main_thread().join(), write_late('late'))).start()",
    ],
    ids=["an atexit handler", "a thread that outlives the main one"],
)
def test_writes_while_the_program_ends(child, tmp_path, start, used_before):
    child(LATE_WRITES + start + "\nround_trip('warm')" * used_before)
    assert sizes_in(tmp_path) == dict.fromkeys(["late", "late by path"], (8 << 20) + 7)


def test_writes_from_an_atexit_handler_that_was_registered_before_the_import(tmp_path):
    code = f"{LATE_WRITES}\nimport atexit\natexit.register(write_late, 'late')\nfrom accelrt import cufile\n"
    code += "cufile.default_queue().write([('warm', b'x', 0)])"
    assert run([sys.executable, "-c", code], cwd=tmp_path, timeout=PATIENCE).stderr == ""
    assert sizes_in(tmp_path) == dict.fromkeys(["late", "late by path"], (8 << 20) + 7)


@forks
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_multiprocessing_child_finishes_its_writes(tmp_path, method):
    """Such a child leaves by os._exit, and runs no atexit handler."""
    script = f"""
        if __name__ == "__main__":
            cufile.default_queue().write([("warm", b"x", 0)]).result()
            process = multiprocessing.get_context("{method}").Process(target=write_late, args=["late"])
            process.start()
            process.join()
            raise SystemExit(process.exitcode)
    """
    imports = "import multiprocessing\nfrom accelrt import cufile\n"
    (tmp_path / "script.py").write_text(imports + LATE_WRITES + textwrap.dedent(script))
    (folder := tmp_path / "folder").mkdir()
    run([sys.executable, tmp_path / "script.py"], cwd=folder, timeout=PATIENCE)
    assert sizes_in(folder) == dict.fromkeys(["late", "late by path"], (8 << 20) + 7)


def test_exit_beside_daemon_threads_that_keep_submitting(child, tmp_path):
    code = """
        def forever(name, started):
            while True:
                round_trip(name)
                cufile.default_queue().read([(name, mmap.mmap(-1, 4096), 0) for _ in range(50)], direct=True)
                started.set()
        for name in "abc":
            threading.Thread(target=forever, args=(name, started := threading.Event()), daemon=True).start()
            started.wait()
    """
    child(code)
    assert sizes_in(tmp_path) == dict.fromkeys("abc", 8192)


def test_exit_waits_for_a_write_behind_a_stream(child, tmp_path):
    code = """
        from support import foreign
        x, stream = cuda.empty(1000, "uint8"), cuda.Stream()
        foreign.lag(stream)
        x.fill_async(7, stream)
        cufile.Queue().write([("x", x, 0)], after=stream)
    """
    child(code, devices=True)
    assert (tmp_path / "x").read_bytes() == b"\7" * 1000


@signals
def test_a_signal_handler_may_submit_and_wait_wherever_it_interrupts(child):
    code = """
        file, handled, page = cufile.File("file", "w+", direct=True), [], mmap.mmap(-1, 4096)
        def handler(*_):
            handled.append(file.submit_write(page, 4096).result(20))
            if len(handled) < 300:
                signal.setitimer(signal.ITIMER_REAL, 0.0002)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.0002)
        while len(handled) < 300:
            futures = [file.submit_write(page, 0) for _ in range(8)]
            futures[0].add_done_callback(bool)
            futures[-1].abort()
            file.read_many([(page, 0)] * 4)
            assert all(future.result() == 4096 for future in futures[:-1])
        print(set(handled))
    """
    assert child(code) == "{4096}\n"


@signals
@pytest.mark.simulator
@pytest.mark.parametrize("wait", ["future.result", "future.abort", "queue.close"])
def test_ctrl_c_interrupts_a_wait_and_the_batch_keeps_its_buffer(child, path, wait):
    code = f"""
        queue, file, buffer = cufile.Queue(), cufile.File("data.bin", backend="cufile"), bytearray(4)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with simulator.hold("cuFileRead"):
            future = queue.read([(file, buffer, 0)])
            simulator.held(1)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                {wait}()
            pytest.raises(BufferError, buffer.clear)
        future.abort()
        print(future.done())
    """
    assert child(code, devices=True) == "True\n"


@pytest.mark.simulator
@pytest.mark.skipif(sanitized or not find_spec("gevent"), reason="needs gevent, whose stacks a sanitizer cannot follow")
def test_under_gevent_other_greenlets_run_during_a_wait(tmp_path):
    code = """
        from gevent import monkey
        monkey.patch_all()
        import concurrent.futures, gevent
        from accelrt import cufile, testing
        simulator = testing.start()
        with cufile.File("file", "w", "cufile") as file:
            for wait in (lambda future: future.result(), lambda future: concurrent.futures.wait([future])):
                hold = simulator.hold("cuFileWrite")
                hold.__enter__()
                future = file.submit_write(b"green")
                gevent.spawn_later(0.02, hold.__exit__, None, None, None)
                wait(future)
                print(future.result())
            writers = [gevent.spawn(lambda at: file.submit_write(b"x", at).result(), at) for at in range(50)]
            for _ in range(20):
                assert len(list(concurrent.futures.as_completed([file.submit_write(b"x") for _ in range(5)]))) == 5
            print(sum(writer.get() for writer in writers))
            file.submit_write(bytes(8 << 20))
    """
    done = run([sys.executable, "-c", textwrap.dedent(code)], cwd=tmp_path, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("5\n5\n50\n", "") and sizes_in(tmp_path) == {"file": 8 << 20}


RATIONED_THREADS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
int threads_left = 1 << 30;
int pthread_create(void *thread, void *attributes, void *start, void *argument) {
    int (*real)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
    if (__atomic_fetch_sub(&threads_left, 1, __ATOMIC_SEQ_CST) <= 0) return EAGAIN;
    return real(thread, attributes, start, argument);
}
"""


@pytest.mark.skipif(sanitized, reason="a sanitizer has its own pthread_create")
@pytest.mark.parametrize("threads", [0, 1, 2])
def test_when_threads_cannot_start_a_write_happens_or_fails_for_good(child, tmp_path, threads):
    code = """
        import ctypes
        threads_left = ctypes.c_int.in_dll(ctypes.CDLL(None), "threads_left")
        file, queue = cufile.File("file", "w+"), cufile.default_queue()
        threads_left.value = int(sys.argv[1])
        def succeeds(submit, *arguments):
            try:
                return not submit(*arguments).exception(20)
            except (RuntimeError, OSError, accelrt.Error) as error:
                assert not isinstance(error, TimeoutError)
                return False
        wrote = succeeds(file.submit_write, b"older"), succeeds(queue.write, [("by path", b"x", 0)])
        assert file.write(bytes(8 << 20), 5) == 8 << 20  # a blocking call needs no other thread
        file.write(b"new")
        threads_left.value = 1000
        assert file.submit_write(b"!", 5).result() == 1 and queue.stats()["in_flight"] == 0
        print(*wrote)
    """
    library = compile_library(RATIONED_THREADS, tmp_path / "ration.so", "-ldl")
    to_file, by_path = (word == "True" for word in child(code, threads, env={"LD_PRELOAD": library}).split())
    assert (tmp_path / "file").read_bytes()[:6] == (b"newer!" if to_file else b"new\0\0!")
    assert (tmp_path / "by path").exists() == by_path
