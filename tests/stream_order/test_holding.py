"""Work in flight holds its buffers for as long as it is in flight, and little longer; and that costs few calls."""

import copy
import ctypes
import gc
import weakref

import numpy as np
import pytest
from support import Interface, filled, foreign

from accelrt import Plan, cublas, cuda

LARGE = 32 << 20


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=["ours", "theirs", "wrapped", "legacy", "per thread"])
def any_stream(request):
    makers = {"ours": cuda.Stream, "theirs": foreign.Stream, "wrapped": lambda: cuda.Stream.wrap(foreign.Stream())}
    return makers.get(request.param, lambda: 1 + (request.param == "per thread"))()


@pytest.mark.parametrize("kind", ["device", "pinned", "foreign", "view", "plan"])
@pytest.mark.parametrize("rebound", [False, True])
def test_large_temporaries_go_as_the_device_keeps_up(kind, rebound, any_stream, simulator, no_collector):
    def temporary():
        x = (cuda.empty_pinned if kind == "pinned" else cuda.empty)(LARGE, "uint8")
        return {"foreign": Interface, "view": lambda x: cuda.view(Interface(x))}.get(kind, lambda x: x)(x)

    source, counts = cuda.empty(LARGE, "uint8"), []
    for _ in range(6):
        x = temporary()
        if kind == "plan":
            with Plan() as plan:
                plan.copy(x, source, any_stream)
                plan.run()
        else:
            cuda.copy_async(x, source, any_stream)
        foreign.call("cuCtxSynchronize")
        if not rebound:
            del x
        counts.append(simulator.live["device memory"] + simulator.live.get("pinned memory", 0) - 1)
    assert max(counts) <= 2


def test_an_allocation_takes_back_what_streams_hold(any_stream, simulator):
    total = cuda.Device(0).total_memory
    for _ in range(3):
        cuda.empty(total * 2 // 3, "uint8")[:4].fill_async(1, any_stream)
    assert simulator.live["device memory"] == 1


def test_an_allocation_does_not_wait_while_there_is_room(simulator, stream):
    simulator.reset()
    for _ in range(12):
        cuda.empty(LARGE, "uint8")[:4].fill_async(1, stream)
    assert not [name for name in simulator.calls if "Synchronize" in name]


@pytest.mark.parametrize("kind", ["ours", "wrapped", "with a Blas"])
def test_a_dropped_stream_frees_what_it_held_at_once(kind, simulator, no_collector):
    stream = cuda.Stream.wrap(foreign.Stream()) if kind == "wrapped" else cuda.Stream()
    if kind == "with a Blas":
        cublas.Blas(stream).gemm(filled((1, 1), 1), filled((1, 1), 1), cuda.empty((1, 1)))
    cuda.empty(4).fill_async(1, stream)
    assert "device memory" in simulator.live
    del stream
    assert simulator.live == {}


def test_an_array_keeps_no_stream_alive(simulator, no_collector):
    x = cuda.empty((100, 4))
    for page in range(100):
        x[page].fill_async(page, cuda.Stream())
    assert simulator.live == {"device memory": 1} and x.numpy()[:, 0].tolist() == list(range(100))


def test_a_temporary_lasts_until_its_last_stream_is_done(simulator):
    first, second, x = cuda.Stream(), cuda.Stream(), cuda.empty((2, 4))
    x[0].fill_async(1, first)
    x[1].fill_async(1, second)
    del x
    second.synchronize()
    assert simulator.live["device memory"] == 1
    first.synchronize()
    assert "device memory" not in simulator.live


def test_a_wrapper_that_is_made_for_each_call_does_not_wait(simulator):
    theirs, x, y = foreign.Stream(), filled(4, 1), Interface(cuda.empty(4))
    simulator.reset()
    for _ in range(20):
        cuda.copy_async(y, x, cuda.Stream.wrap(theirs))
    assert not [name for name in simulator.calls if "Synchronize" in name]


@pytest.mark.parametrize("blas_stream", ["ours", "theirs", "the producer's"])
def test_a_gemm_beside_another_librarys_stream_makes_few_calls(blas_stream, simulator):
    producer, repeats = foreign.Stream(), 1000
    blas = cublas.Blas({"ours": cuda.Stream(), "theirs": foreign.Stream(), "the producer's": producer}[blas_stream])
    a, b, out = (Interface(filled((2, 2), value), stream=producer.handle) for value in (1, 2, 0))
    blas.gemm(a, b, out)
    simulator.reset()
    for _ in range(repeats):
        blas.gemm(a, b, out)
    calls = {name: count for name, count in simulator.calls.items() if name != "cuPointerGetAttribute"}
    assert sum(calls.values()) <= 10 * repeats
    assert not [name for name in calls if any(word in name for word in ("Create", "Destroy", "Synchronize"))]
    assert (cuda.view(out).numpy() == 4).all()


def test_fresh_arrays_of_another_library_create_no_events(simulator, blas):
    producer, pool = foreign.Stream(), filled((3, 2, 2), 1)
    interfaces = [Interface(pool[index], stream=producer.handle).__cuda_array_interface__ for index in range(3)]
    simulator.reset()
    for _ in range(2000):
        blas.gemm(*(type("Fresh", (), {"__cuda_array_interface__": each})() for each in interfaces))
    assert not [name for name in simulator.calls if "Create" in name or "Destroy" in name]
    assert np.all(pool[2].numpy() == 2)


def test_one_stream_and_its_own_arrays_ask_the_driver_nothing(simulator, blas):
    a, out = filled((2, 2), 1), cuda.empty((2, 2))
    with cuda.get_context(0):
        blas.gemm(a, a, out)
        simulator.reset()
        for _ in range(1000):
            blas.gemm(a, a, out)
        assert simulator.calls == {"cuCtxGetCurrent": 1000, "cublasSgemm_v2": 1000}


def foreign_array():
    return Interface(cuda.empty(1 << 20, "uint8"))


@pytest.mark.parametrize("is_awaited", [True, False], ids=["awaited through its library", "never awaited"])
@pytest.mark.parametrize("make", [foreign_array, bytearray, lambda: None], ids=["device", "host", "nothing"])
def test_short_lived_streams_are_bounded_for_the_process(make, is_awaited, simulator, no_collector):
    kept, alive, most = cuda.empty((400, 1 << 10), "uint8"), weakref.WeakSet(), 0
    for page in kept:
        stream, array = foreign.Stream(), make()
        if array is None:
            page.fill_async(1, stream)
        else:
            array = np.zeros(page.shape, "uint8") if make is bytearray else cuda.view(array)[: page.size]
            cuda.copy_async(page, array, stream)
        if is_awaited:
            stream.synchronize()
        alive.add(stream)
        most = max(most, len(alive), simulator.live["device memory"])
    assert most <= (40 if is_awaited else 140)


@pytest.mark.parametrize("kind", ["kept by the caller", "per thread"])
def test_many_idle_streams_do_not_each_keep_their_arrays(kind, simulator, no_collector):
    streams, out = [foreign.Stream() for _ in range(200)], cuda.empty(1 << 20, "uint8")
    sources, described = weakref.WeakSet(), Interface(out)

    def copy_on(stream):
        sources.add(source := copy.copy(described))
        cuda.copy_async(np.empty(out.shape, "uint8"), source, stream)
        foreign.call("cuStreamSynchronize", ctypes.c_void_p(getattr(stream, "handle", stream)))

    for stream in streams:
        foreign.on_another_thread(lambda: copy_on(2)) if kind == "per thread" else copy_on(stream)
    assert len(sources) <= 20


@pytest.mark.parametrize("shared", [False, True], ids=["a temporary each", "one array for all"])
def test_bare_handles_that_come_and_go_are_bounded(shared, simulator, no_collector):
    streams, source = [foreign.Stream() for _ in range(300)], cuda.empty(16, "uint8")
    for stream in streams:
        cuda.copy_async(cuda.empty(16, "uint8"), source if shared else cuda.empty(16, "uint8"), stream.handle)
        stream.synchronize()
    assert simulator.live["device memory"] <= 100
    del source
    simulator.leaks()  # while the handles are valid
