import ctypes

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Interface, filled, run_python

from accelrt import cuda


def copies_made(simulator):
    return {name: count for name, count in simulator.calls.items() if "Memcpy" in name}


def numbered(count):
    return np.arange(count * 4, dtype="int32").reshape(count, 4)


PAGES = st.tuples(st.integers(0, 2), st.integers(0, 7))


@given(st.lists(st.tuples(PAGES, PAGES, st.sampled_from([np.s_[:], np.s_[1:3], np.s_[::2], np.s_[:0]])), max_size=12))
def test_it_gives_what_a_loop_would(moves):
    """Two pools are on the device and one is pinned. Pairs may repeat, and read what others write."""
    stream, models = cuda.Stream(), [numbered(8) + 100 * pool for pool in range(3)]
    pools, pairs = [*map(cuda.to_device, models[:2]), cuda.empty_pinned((8, 4), "int32")], []
    np.asarray(pools[2])[...] = models[2]
    for (to, row), (origin, column), part in moves:
        if (to, row) != (origin, column) and not to == origin == 2:
            pairs.append((pools[to][row][part], pools[origin][column][part]))
            models[to][row][part] = models[origin][column][part]
    cuda.copy_many_async(pairs, stream)
    np.testing.assert_array_equal([pool.numpy() for pool in pools], models)


@pytest.mark.parametrize("wrap", [lambda x: x, Interface], ids=["ours", "another library's"])
def test_scattered_pages_take_one_call(stream, simulator, random, wrap):
    places, source, pool = 2 * random.permutation(300), cuda.to_device(numbered(300)), filled((600, 4), -1, "int32")
    pairs = [[wrap(pool[place]), wrap(source[row])] for row, place in enumerate(places)]
    simulator.reset()
    cuda.copy_many_async(iter(pairs), stream)
    assert copies_made(simulator) == {"cuMemcpyBatchAsync_v2": 1}
    del pairs, source
    np.testing.assert_array_equal(pool.numpy()[places], numbered(300))


def test_neighbours_are_merged_in_any_order(stream, simulator, random):
    pool, host = cuda.empty((64, 4), "int32"), numbered(64)
    cuda.copy_many_async([(pool[row], host[row]) for row in random.permutation(64)], stream)
    assert copies_made(simulator) == {"cuMemcpyHtoDAsync_v2": 1}
    np.testing.assert_array_equal(pool.numpy(), host)


def test_neighbours_of_two_allocations_are_not_merged(stream, simulator):
    pool, host = cuda.empty((2, 4), "int32"), numbered(2)
    with cuda.pin(host[0]), cuda.pin(host[1]):
        cuda.copy_many_async(zip(pool, host, strict=True), stream)
    assert copies_made(simulator) == {"cuMemcpyBatchAsync_v2": 1}


@pytest.mark.parametrize("where", ["the legacy stream", "a capture"])
def test_where_the_driver_takes_no_batch(stream, where):
    pool, source = filled((4, 4), 0, "int32"), cuda.to_device(numbered(2))
    pairs = [(pool[3], source[0]), (pool[1], source[1])]
    if where == "a capture":
        with stream.capture() as graph:
            cuda.copy_many_async(pairs, stream)
        del pairs, source
        graph.launch(stream)
    else:
        cuda.copy_many_async(pairs, 1)
    assert pool.numpy()[:, 0].tolist() == [0, 4, 0, 0] and pool.numpy()[3, 1] == 1


@pytest.mark.simulator
def test_a_driver_with_no_batch_gets_single_copies():
    code = """
        from accelrt import _dl as dl
        from accelrt._core import _tables
        dl.fill_slot([symbol for _, symbol, _ in _tables.SYMBOLS].index("cuMemcpyBatchAsync_v2"), 0)
        x = cuda.to_device(np.arange(5))
        cuda.copy_many_async([(x[:1], x[4:]), (x[2:3], x[3:4])], cuda.Stream())
        print(x.numpy(), simulator.calls["cuMemcpyAsync"])
    """
    assert run_python(code).stdout == "[4 1 3 3 4] 2\n"


def test_a_bad_pair_is_named_and_nothing_is_copied(stream):
    x, ones = filled(4, 0), filled(4, 1)
    for error, message, bad in [
        (ValueError, "shape.*in pair 1", (x, ones[:3])),
        (TypeError, "source must be an array.*in pair 1", (x, None)),
        (TypeError, "pair 1 must be", (x, ones, 0)),
        (TypeError, "pair 1 must be", x),
        (ValueError, "both in host.*in pair 1", (bytearray(4), ctypes.c_int())),
    ]:
        with pytest.raises(error, match=message):
            cuda.copy_many_async([(x, ones), bad], stream)
    cuda.copy_many_async([], stream)
    assert not x.numpy().any()
