"""The simulator's report of races, on copies, memsets, graphs and kernels."""

import random
import re
from ctypes import c_size_t, c_uint64

import numpy as np
import pytest
import support
from support.driver import LEGACY, NOT_READY, PER_THREAD, Driver, ok, take_violations, violation

pytestmark = pytest.mark.simulator


def test_the_report_names_both_calls_both_streams_and_the_bytes(driver):
    x, y, a, b = driver.memory(), driver.memory(), driver.stream(), driver.stream()
    ok(driver.fill(x, a, nbytes=32))
    ok(driver.copy(y, x + 16, b, nbytes=32))
    assert take_violations() == [
        f"cuMemcpyAsync: a race on bytes [16:32] of the device memory at {x:#x}: cuMemsetD8Async on stream "
        f"{a.value:#x} writes them, and cuMemcpyAsync on stream {b.value:#x} reads them, in no order"
    ]


def test_a_wait_on_one_thread_orders_calls_on_another(driver):
    x, a, b = driver.memory(), driver.stream(), driver.stream()
    ok(driver.fill(x, a))
    ok(driver.on_new_thread(lambda: driver.cuStreamSynchronize(a)))
    ok(driver.fill(x, b))


def test_the_per_thread_streams_of_two_threads_have_no_order(driver):
    x = driver.memory()
    ok(driver.fill(x, PER_THREAD))
    with violation("per-thread stream of thread .* per-thread stream of thread"):
        ok(driver.on_new_thread(lambda: driver.fill(x, PER_THREAD)))


def test_a_synchronous_copy_does_not_wait_for_a_non_blocking_stream(driver):
    x, out = driver.memory(), np.empty(64, "uint8")
    ok(driver.fill(x, driver.stream()))
    with violation("cuMemcpyDtoH_v2 on the legacy stream reads"):
        ok(driver.cuMemcpyDtoH_v2(out.ctypes, c_uint64(x), c_size_t(64)))
    assert not out.any()


def test_work_that_ran_because_its_queue_was_full_orders_nothing(driver):
    x, y, a = driver.memory(), driver.memory(), driver.stream()
    ok(driver.fill(x, a))
    for _ in range(10_000):
        ok(driver.fill(y, a))
    with violation("a race"):
        assert driver.read(x) == 1


def test_branches_of_one_graph(driver):
    x, origin, side = driver.memory(), driver.stream(), driver.stream()
    ok(driver.fill(x, driver.follow(side, driver.begin(origin))))
    ok(driver.fill(x, origin))
    executable = driver.executable(driver.follow(origin, side))
    with violation(r"^cuGraphLaunch: .*\(branch 1 of a graph\) writes them, .*\(branch 0 of a graph\) writes"):
        ok(driver.cuGraphLaunch(executable, origin))


class TestKernels:
    @pytest.fixture(autouse=True)
    def setup(self, driver, simulator):
        def axpy(grid, block, a, x, y, n):
            y[:n] += a * x[:n]

        simulator.register_kernel("axpy", support.AXPY_SIGNATURE, axpy)
        self.x, self.pool, self.a, self.b = driver.memory(), driver.memory(256), driver.stream(), driver.stream()
        driver.write(self.x, np.ones(16, "float32"))
        kernel = driver.kernel()
        self.add_to = lambda offset, stream: ok(driver.axpy(kernel, self.x, self.pool + offset, 16, stream))

    def test_on_separate_slices(self, driver):
        self.add_to(0, self.a)
        self.add_to(64, self.b)
        ok(driver.fill(self.pool + 128, driver.stream()))
        ok(driver.copy(driver.pinned(), self.x, driver.stream()))

    def test_in_order(self, driver):
        self.add_to(0, self.a)
        self.add_to(0, driver.follow(self.b, self.a))
        ok(driver.cuStreamSynchronize(self.b))
        assert driver.read(self.pool, "float32") == 2

    @pytest.mark.parametrize("first", ["a", "b"])
    def test_on_overlapping_slices_whichever_runs_first(self, driver, first):
        self.add_to(0, self.a)
        self.add_to(32, self.b)
        with violation(r"bytes \[32:64\].*cuLaunchKernel on .* writes.*cuLaunchKernel on .* writes"):
            ok(driver.cuStreamSynchronize(getattr(self, first)))
            ok(driver.cuCtxSynchronize())

    def test_beside_a_read_that_is_over_before_the_kernel_runs(self, driver):
        self.add_to(0, self.a)
        assert driver.read(self.pool, "float32") == 0
        with violation(r"bytes \[0:4\].*cuLaunchKernel on .* writes.*cuMemcpyAsync on .* reads"):
            ok(driver.cuStreamSynchronize(self.a))

    def test_beside_a_write_of_all_that_it_can_read(self, driver):
        ok(driver.fill(self.x, self.b))
        self.add_to(0, self.a)
        with violation("cuMemsetD8Async on .* writes.*cuLaunchKernel on .* reads"):
            ok(driver.cuStreamSynchronize(self.a))

    def test_in_a_graph(self, driver):
        self.add_to(0, driver.begin(self.a))
        ok(driver.cuGraphLaunch(driver.executable(self.a), self.a))
        self.add_to(0, self.b)
        with violation("branch 0 of a graph"):
            ok(driver.cuCtxSynchronize())

    def test_whose_memory_is_freed(self, driver):
        self.add_to(0, self.a)
        with violation("nothing has waited for cuLaunchKernel"):
            ok(driver.destroy(self.x))
        with violation("not live device memory"):
            assert driver.cuStreamSynchronize(self.a)


class Model:
    """Happens-before by brute force: a point in a stream is the set of all the operations that come before it."""

    def __init__(self):
        self.accesses, self.awaited, self.points, self.kinds = [], set(), {}, {}

    def add_stream(self, key, kind):
        self.points[key], self.kinds[key] = set(), kind

    def before(self, key):
        partner = {"legacy": "blocking", "blocking": "legacy"}.get(self.kinds[key])
        return self.points[key].union(*(self.points[other] for other in self.points if self.kinds[other] == partner))

    def act(self, key, after=()):
        self.points[key] = self.before(key) | set(after)
        return set(self.points[key])

    def operate(self, key, reads, writes):
        """Returns whether it races."""
        ordered = self.act(key) | self.awaited
        races = any(
            writes & (their_reads | their_writes) or reads & their_writes
            for index, (their_reads, their_writes) in enumerate(self.accesses)
            if index not in ordered
        )
        self.points[key].add(len(self.accesses))
        self.accesses.append((reads, writes))
        return races


class Program:
    """Random calls to the driver and to the model. Each step returns whether the model sees a race in it."""

    def __init__(self, driver, seed):
        self.driver, self.random, self.model = driver, random.Random(seed), Model()
        self.buffers = [driver.memory(), driver.pinned()]
        self.events = [(driver.event(), set()) for _ in range(3)]
        self.streams, self.graphs = [LEGACY, PER_THREAD], []
        self.model.add_stream(LEGACY.value, "legacy")
        self.model.add_stream(PER_THREAD.value, "blocking")
        for _ in range(3):
            self.add_stream()

    def add_stream(self):
        blocking = self.random.random() < 0.3
        self.streams.append(self.driver.stream(blocking))
        self.model.add_stream(self.streams[-1].value, "blocking" if blocking else "non-blocking")

    def replace_stream(self):
        ok(self.driver.destroy(self.streams.pop(self.random.randrange(2, len(self.streams)))))
        self.add_stream()

    def enqueue(self, stream):
        size = self.random.randint(1, 12)
        target, source = (self.random.choice(self.buffers) + self.random.randint(0, 64 - size) for _ in range(2))
        is_copy = self.random.random() < 0.6
        ok(self.driver.copy(target, source, stream, size) if is_copy else self.driver.fill(target, stream, 1, size))
        return set(range(source, source + size * is_copy)), set(range(target, target + size))

    def work(self):
        stream = self.random.choice(self.streams)
        return self.model.operate(stream.value, *self.enqueue(stream))

    def record(self):
        stream, (event, point) = self.random.choice(self.streams), self.random.choice(self.events)
        ok(self.driver.cuEventRecord(event, stream))
        point.clear()
        point |= self.model.act(stream.value)

    def wait(self):
        stream, (event, point) = self.random.choice(self.streams), self.random.choice(self.events)
        ok(self.driver.wait(stream, event))
        self.model.act(stream.value, point)

    def host_wait(self):
        stream, (event, point) = self.random.choice(self.streams), self.random.choice(self.events)
        kind, handle, point = self.random.choice(
            [("Stream", stream, self.model.before(stream.value)), ("Event", event, point)]
        )
        status = getattr(self.driver, f"cu{kind}{self.random.choice(['Query', 'Query', 'Synchronize'])}")(handle)
        assert status in (0, NOT_READY)
        if status == 0:
            self.model.awaited |= point

    def capture(self):
        """Each step is a branch, and either its accesses or the branch that it waits for."""
        branches = [self.driver.begin(self.driver.stream()), self.driver.stream(), self.driver.stream()]
        steps = []
        for branch, other in [(1, 0), (2, 0), *(self.random.choices(range(3), k=2) for _ in range(6)), (0, 1), (0, 2)]:
            if branch == other:
                steps.append((branch, self.enqueue(branches[branch])))
            else:
                self.driver.follow(branches[branch], branches[other])
                steps.append((branch, other))
        self.graphs.append((self.driver.executable(branches[0]), steps))
        for branch in range(3):
            self.model.add_stream((self.graphs[-1][0].value, branch), "non-blocking")

    def launch(self):
        if not self.graphs:
            return False
        stream, (executable, steps) = self.random.choice(self.streams), self.random.choice(self.graphs)
        ok(self.driver.cuGraphLaunch(executable, stream))
        model, graph, races = self.model, executable.value, False
        model.act((graph, 0), model.act(stream.value))  # it keeps the last launch's point too
        for branch, step in steps:
            if isinstance(step, int):
                model.act((graph, branch), model.points[graph, step])
            else:
                races |= model.operate((graph, branch), *step)
        model.act(stream.value, model.points[graph, 0])
        return races

    def step(self):
        steps = {self.work: 10, self.record: 6, self.wait: 6, self.host_wait: 4, self.launch: 3}
        steps |= {self.capture: 1, self.replace_stream: 1}
        return bool(self.random.choices(list(steps), list(steps.values()))[0]())


def test_reports_agree_with_a_brute_force_model():
    verdicts = []
    for seed in range(150):
        with Driver() as driver:
            program = Program(driver, seed)
            for step in range(80):
                races, found = program.step(), take_violations()
                assert bool(found) == races and all(re.search("a race on", line) for line in found), (seed, step)
                verdicts.append(races)
    assert 500 < sum(verdicts) < 3000
