"""A blocking call waits for every stream that may still be using its memory."""

import gc
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import numpy as np
import pytest
from support import Interface, Method, axpy_kernel, filled, foreign
from support.foreign import lag, on_another_thread

import accelrt
from accelrt import Plan, cublas, cuda, cudnn, cufile


def through_file(write):
    def read(x, path):
        with cufile.File(path, "w") as file:
            write(file, x)
        return np.fromfile(path, "float32")

    return read


def by_plan(file, x):
    plan = Plan()
    plan.write(file, x)
    plan.run()


def copied(x, path):
    cuda.copy(host := np.empty(x.size, "float32"), x)
    return host


def seen_from(export):
    def read(x, path):
        cuda.copy_async(seen := cuda.empty(x.shape), export(x), cuda.Stream())
        return seen.numpy()

    return read


BLOCKING = {
    "numpy": lambda x, path: x.numpy(),
    "copy": copied,
    "to_device": lambda x, path: cuda.to_device(x).numpy(),
    "write": through_file(cufile.File.write),
    "write_many": through_file(lambda file, x: file.write_many([(x, 0)])),
    "submit_write": through_file(lambda file, x: file.submit_write(x).result()),
    "plan": through_file(by_plan),
}
EXPORTS = {
    "DLPack": seen_from(Method),
    "array interface": seen_from(lambda x: SimpleNamespace(x=x, __cuda_array_interface__=x.__cuda_array_interface__)),
}


@pytest.fixture(params=BLOCKING)
def values_of(request, tmp_path):
    return lambda x: BLOCKING[request.param](x, tmp_path / "out").ravel().tolist()


@pytest.mark.parametrize("reader", BLOCKING | EXPORTS)
@pytest.mark.parametrize("count", [2, 40])
def test_each_page_of_a_pool_may_have_a_stream_of_its_own(reader, count, tmp_path):
    pool, streams = filled((count, 4), -1), [cuda.Stream() for _ in range(count)]
    lag(streams[0])
    for page, stream in enumerate(streams):
        pool[page].fill_async(page, stream)
    assert (BLOCKING | EXPORTS)[reader](pool[0], tmp_path / "out").tolist() == [0] * 4
    assert pool.numpy()[:, 0].tolist() == list(range(count))


@pytest.mark.parametrize("overwrite", ["read", "submit_read", "fill", "copy"])
def test_a_blocking_write_comes_after_every_streams_reads(overwrite, tmp_path):
    pool, seen, first, second = filled((2, 4), 1), cuda.empty((2, 4)), cuda.Stream(), cuda.Stream()
    nines = np.full(4, 9, "float32")
    nines.tofile(tmp_path / "nines")
    lag(first)
    cuda.copy_async(seen[0], pool[0], first)
    cuda.copy_async(seen[1], pool[1], second)
    with cufile.File(tmp_path / "nines") as file:
        {
            "read": lambda: file.read(pool[0]),
            "submit_read": lambda: file.submit_read(pool[0]).result(),
            "fill": lambda: pool[0].fill(9),
            "copy": lambda: cuda.copy(pool[0], nines),
        }[overwrite]()
    assert (seen.numpy() == 1).all() and pool.numpy()[:, 0].tolist() == [9, 1]


def test_pinned_pages_on_two_streams():
    pool, first, second = cuda.empty_pinned((2, 4)), cuda.Stream(), cuda.Stream()
    ones, twos = filled(4, 1), filled(4, 2)
    lag(first)
    cuda.copy_async(pool[0], ones, first)
    cuda.copy_async(pool[1], twos, second)
    assert np.asarray(pool)[:, 0].tolist() == [1, 2]


def test_a_capture_that_only_reads_hides_no_earlier_work(values_of):
    pool, copy, first, second = filled((2, 4), 0), cuda.empty(4), cuda.Stream(), cuda.Stream()
    lag(first)
    pool[0].fill_async(1, first)
    with second.capture():
        cuda.copy_async(copy, pool[1], second)
    assert values_of(pool[0]) == [1] * 4


def test_a_named_stream_is_the_only_one_awaited(simulator):
    pool, first, second = filled((2, 4), 0), cuda.Stream(), cuda.Stream()
    pool[0].fill_async(1, first)
    pool[1].fill_async(2, second)
    assert (pool[1].numpy(stream=second) == 2).all() and not first.query()


def test_a_stream_that_is_done_with_an_array_is_not_awaited(simulator, stream):
    x, y = cuda.empty(4), cuda.empty(4)
    x.fill_async(1, stream)
    stream.synchronize()
    y.fill_async(2, stream)
    assert (x.numpy() == 1).all() and not stream.query()


def test_work_behind_an_address_that_was_given_out_is_awaited(values_of, stream):
    x = cuda.empty(4)
    x.fill_async(1, stream)
    stream.synchronize()
    foreign.fill(stream.handle, x.ptr, 4, 2)
    assert values_of(x) == [2] * 4


@pytest.mark.parametrize("writer", ["view", "interface", "owner"])
@pytest.mark.parametrize("reader", ["view", "interface", "owner"])
def test_the_same_bytes_by_way_of_another_object(writer, reader, stream, tmp_path):
    x, ones = filled(4, 0), filled(4, 1)
    names = {"owner": lambda: x, "interface": lambda: interface, "view": lambda: cuda.view(interface)}
    interface = Interface(x)
    target, source = names[writer](), names[reader]()
    lag(stream)
    cuda.copy_async(target, ones, stream)
    del target
    assert BLOCKING["write"](source, tmp_path / "out").tolist() == [1] * 4


@pytest.mark.parametrize("reader", ["write", "submit_write", "plan", "to_device"])
def test_a_host_array_that_a_copy_is_filling(reader, stream, tmp_path):
    host, ones = np.asarray(cuda.empty_pinned(8)), filled(8, 1)
    host[:] = 0
    lag(stream)
    cuda.copy_async(host, ones, stream)
    assert BLOCKING[reader](host[4:], tmp_path / "out").tolist() == [1] * 4


@pytest.mark.parametrize("consumer", ["ours", "wrapped", "once wrapped", "bare", "legacy", "per thread", "unnamed"])
@pytest.mark.parametrize("dropped", [False, True])
def test_an_exports_consumer_is_awaited(consumer, dropped, values_of, stream):
    x, theirs = filled(4, 0), foreign.Stream()
    wrapper = cuda.Stream.wrap(theirs) if "wrapped" in consumer else None
    handle = {"ours": stream.handle, "legacy": 1, "per thread": 2, "unnamed": -1}.get(consumer, theirs.handle)
    exports = [x.__dlpack__(stream=handle)]
    if consumer == "once wrapped":
        wrapper.close()
    for value in (1, 2):
        foreign.fill(abs(handle), x.ptr, 4, value)
        if dropped and value == 2:
            exports.clear()
        assert values_of(x) == [value] * 4


def test_a_consumer_of_the_array_interface_is_awaited(values_of):
    x = filled(4, 0)
    foreign.fill(1, x.__cuda_array_interface__["data"][0], 4, 1)
    assert values_of(x) == [1] * 4


def test_a_consumer_may_destroy_its_stream():
    x, theirs = filled(4, 0), foreign.Stream()
    _export = x.__dlpack__(stream=theirs.handle)
    foreign.fill(theirs.handle, x.ptr, 4, 1)
    del theirs
    assert (x.numpy() == 1).all()


def test_an_export_that_has_ended_is_followed_once(simulator, stream):
    x = filled(4, 0)
    x.__dlpack__(stream=stream.handle)
    x.numpy()
    cuda.empty(4).fill_async(1, stream)
    assert not x.numpy().any() and not stream.query()


def test_memory_outlives_its_consumers_work(stream):
    x = cuda.empty(4)
    export = x.__dlpack__(stream=stream.handle)
    foreign.fill(stream.handle, x.ptr, 4, 1)
    del x, export
    assert stream.query()


@pytest.mark.parametrize("name", ["object", "handle", "wrapper"])
@pytest.mark.parametrize("user", ["blas", "dnn", "plan", "wrapper"])
def test_closing_a_wrapper_leaves_the_streams_other_users_alone(name, user):
    theirs, x, out = foreign.Stream(), filled((1, 1, 1, 1), 2), cuda.empty((1, 1, 1, 1))
    given = {"object": theirs, "handle": theirs.handle, "wrapper": cuda.Stream.wrap(theirs)}[name]
    blas, conv, wrapper = cublas.Blas(given), cudnn.Dnn(given).conv2d(x.shape, x), cuda.Stream.wrap(given)
    plan = Plan()
    plan.copy(out, filled(x.shape, 4), given)
    with cuda.Stream.wrap(theirs) as elsewhere:
        assert elsewhere == wrapper and elsewhere.handle == theirs.handle
    {
        "blas": lambda: blas.gemm(x[0], x[0], out[0]),
        "dnn": lambda: conv.run(x, out),
        "plan": plan.run,
        "wrapper": lambda: out.fill_async(4, wrapper),
    }[user]()
    assert out.numpy().item() == 4


def test_closing_the_wrapper_that_was_given_closes_its_users():
    wrapper, x = cuda.Stream.wrap(foreign.Stream()), filled((1, 1), 1)
    blas = cublas.Blas(wrapper)
    wrapper.close()
    with pytest.raises(accelrt.Closed):
        blas.gemm(x, x, cuda.empty((1, 1)))


@pytest.mark.parametrize("array", ["ours", "theirs"])
def test_a_bare_handle_may_be_destroyed_once_its_wrapper_is_closed(array, tmp_path):
    theirs, x, ones = foreign.Stream(), filled(4, 0), filled(4, 1)
    target = x if array == "ours" and x.ptr else Interface(x)
    lag(theirs)
    cuda.copy_async(target, ones, theirs.handle)
    cuda.Stream.wrap(theirs.handle).close()
    del theirs
    assert BLOCKING["write"](target, tmp_path / "out").tolist() == [1] * 4


def test_a_bare_handle_that_had_only_other_libraries_arrays_needs_no_wrapper(tmp_path):
    theirs, target, source = foreign.Stream(), Interface(filled(4, 0)), Interface(filled(4, 1))
    lag(theirs)
    cuda.copy_async(target, source, theirs.handle)
    del theirs
    assert BLOCKING["write"](target, tmp_path / "out").tolist() == [1] * 4


@pytest.mark.threads
@pytest.mark.parametrize("work", ["cuMemsetD32Async", "cuMemcpyAsync", "cuLaunchKernel", "cublasSgemm_v2", "plan"])
def test_a_stream_is_closed_while_another_thread_enqueues(work, simulator):
    stream, x, ones, kernel, plan = cuda.Stream(), filled((1, 1), 0), filled((1, 1), 1), axpy_kernel(), Plan()
    plan.copy(x, ones, stream)
    run = {
        "cuMemsetD32Async": lambda: x.fill_async(1, stream),
        "cuMemcpyAsync": lambda: cuda.copy_async(x, ones, stream),
        "cuLaunchKernel": lambda: kernel.launch(stream, 1, 1, 1, ones, x, 1),
        "cublasSgemm_v2": lambda: cublas.Blas(stream).gemm(ones, ones, x),
        "plan": plan.run,
    }[work]
    with ThreadPoolExecutor(1) as pool:
        with simulator.hold("cuMemcpyAsync" if work == "plan" else work):
            running = pool.submit(run)
            simulator.held(1)
            stream.close()
        running.result()
    assert x.numpy().item() == 1


@pytest.mark.threads
def test_a_read_waits_for_whoever_is_finishing_the_stream(simulator):
    stream, x = cuda.Stream(), filled((1, 1), 0)
    with ThreadPoolExecutor(2) as pool:
        blas, one = cublas.Blas(stream), filled((1, 1), 1)
        with simulator.hold("cublasSgemm_v2"):
            running = pool.submit(blas.gemm, one, one, x)
            simulator.held(1)
            stream.close()
        running.result()
        with simulator.hold("cuStreamSynchronize"):
            pool.submit(blas.close)  # the stream's last user
            simulator.held(1)
            reading = pool.submit(x.numpy)
            assert not wait([reading], 0.05).done
        assert reading.result().item() == 1


@pytest.mark.threads
@pytest.mark.parametrize("name", ["handle", "wrapper"])
def test_each_thread_has_a_default_stream_of_its_own(name, values_of):
    pool, stream = filled((3, 4), 0), 2 if name == "handle" else cuda.Stream.wrap(2)

    def fill(page):
        lag(2)
        pool[page].fill_async(page + 1, stream)

    with ThreadPoolExecutor(1) as living:
        living.submit(fill, 0).result()
        on_another_thread(lambda: fill(1))
        fill(2)
        cuda.Stream.wrap(2).synchronize()
        assert values_of(pool)[::4] == [1, 2, 3]


@pytest.mark.threads
def test_waiting_for_one_threads_default_stream_frees_nothing_of_anothers():
    out, blas = filled((1, 1), 0), cublas.Blas(2)
    on_another_thread(lambda: blas.gemm(filled((1, 1), 2), filled((1, 1), 3), out) and None)
    blas.stream.synchronize()
    gc.collect()
    assert out.numpy().item() == 6


def test_the_default_streams_keep_their_spelling():
    assert [cuda.Stream.wrap(handle).handle for handle in (0, 1, 2)] == [0, 1, 2]
    assert cuda.Stream.wrap(0) == cuda.Stream.wrap(1) != cuda.Stream.wrap(2)
