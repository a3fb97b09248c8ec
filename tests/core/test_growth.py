"""Work that must not grow faster than the job. It is counted here, and timed in benches/bench_growth.py."""

import numpy as np
import pytest
from support import filled

import accelrt
from accelrt import cuda, cufile
from accelrt._core.ranges import nodes_visited
from accelrt._io.engines.cufile import longest_chain

pytestmark = pytest.mark.simulator


def visits_of(work):
    before = nodes_visited()
    work()
    return nodes_visited() - before


@pytest.mark.parametrize("rows", ["distinct", "few"])
def test_arranging_a_plan(path, stream, rows):
    def visits_for_each_step(count):
        host, device = np.zeros((count, 16), "uint8"), cuda.empty((count, 16), "uint8")
        with cufile.File(path) as file, accelrt.Plan() as plan:
            for index in range(count):
                row = index if rows == "distinct" else index % 4
                plan.read(file, host[row])
                plan.copy(device[row], host[row], stream)
            return visits_of(lambda: plan.run(0)) / count

    assert 0 < visits_for_each_step(2000) < 2 * visits_for_each_step(200)


def test_a_plan_waits_for_just_the_steps_that_it_conflicts_with(random, path, simulator):
    """Its guards, counted against the rule itself, and checked by the simulator's search for races."""
    streams, host, device = [cuda.Stream(), cuda.Stream()], cuda.empty_pinned(400, "uint8"), cuda.empty(400, "uint8")
    with cufile.File(path, "r+") as file, accelrt.Plan() as plan:
        uploads, blocking = [], []
        for kind, start, size in random.integers([4, 0, 1], [8, 150, 40], size=(120, 3)).tolist():
            start += 200 * (kind % 2)
            if kind < 6:
                plan.copy(device[start : start + size], host[start : start + size], streams[kind % 2])
                uploads.append((kind % 2, start, start + size))
            else:
                plan.write(file, host[start : start + size])
                plan.read(file, host[start : start + size])
                blocking.append((start, start + size))
        plan.run(0)
        simulator.reset()
        plan.run(2)
    guards = sum(len({side for side, low, high in uploads if low < end and start < high}) for start, end in blocking)
    assert simulator.calls["cuEventSynchronize"] == 2 * guards


def test_requests_beside_a_stream_that_holds_many_arrays(path, stream):
    def visits_for_each_request(count):
        host, source = np.zeros((count, 2, 8), "uint8"), cuda.empty(8, "uint8")
        for row in host:
            cuda.copy_async(row[0], source, stream)
        with cufile.File(path) as file:
            visits = visits_of(lambda: file.read_many([(row[1], 0) for row in host]))
        stream.synchronize()
        return visits / count

    assert 0 < visits_for_each_request(250) < 2.5 * visits_for_each_request(50)


def test_holds_that_come_after_the_index_are_awaited(tmp_path, stream):
    host, source = np.zeros((40, 2, 8), "uint8"), filled(8, 1, "uint8")
    for row in host:
        cuda.copy_async(row[0], source, stream)
    with cufile.File(tmp_path / "file", "w") as file:
        for row in host:
            file.write(row[1])
        cuda.copy_async(host[5, 1], source, stream)
        file.write(host[5, 1])
    assert (tmp_path / "file").read_bytes() == b"\1" * 8


def test_many_registrations_keep_lookups_short_and_right(path, random, simulator):
    sizes = random.choice([1, 7, 8, 100, 4096, 4097], 2000)
    pool, ends = cuda.empty(int(sizes.sum()), "uint8"), np.cumsum(sizes).tolist()
    parts = [pool[end - size : end] for end, size in zip(ends, sizes.tolist(), strict=True)]
    with cufile.File(path, backend="cufile") as file:
        for _ in range(2):
            registrations = [cufile.register(part) for part in parts]
            assert longest_chain() <= 8
            for part, registration in zip(parts[:50], registrations, strict=False):
                with simulator.hold("cuFileRead"):
                    reading = file.submit_read(part[len(part) - 1 :])
                    simulator.held(1)
                    registered = simulator.live["cuFile buffer"]
                    registration.close()
                    assert simulator.live["cuFile buffer"] == registered  # the read has found it, and holds it
                assert reading.result() == 1
                simulator.reset()
            for registration in registrations:
                registration.close()
