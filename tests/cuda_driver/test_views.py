"""Views agree with NumPy's, in every call that takes them, and are refused by name in the others."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import Interface, Method, axpy_kernel, filled, strided

from accelrt import Plan, cuda, cudnn, cufile, safetensors


@st.composite
def views(draw):
    """A shape, and a function that makes the same view of a NumPy array and of ours."""
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=4, max_side=5))
    index = draw(arrays.basic_indices(shape, min_dims=1, allow_newaxis=True))
    index = tuple(
        slice(item.stop, item.start, -item.step) if isinstance(item, slice) and (item.step or 1) < 0 else item
        for item in (index if isinstance(index, tuple) else (index,))
    )
    axes = draw(st.permutations(range(np.empty(shape)[index].ndim)))
    return shape, lambda x: x[index].transpose(axes)


def counting(shape, dtype="float32"):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


@given(views(), st.sampled_from(["uint8", "float16", "int32", "float64", "complex128"]), st.booleans())
def test_any_view_is_read_filled_and_written(case, dtype, pinned):
    (shape, view), host = case, counting(case[0], dtype)
    x = cuda.to_device(host)
    if pinned:
        cuda.copy(x := cuda.empty_pinned(shape, dtype), cuda.to_device(host))
    part, model = view(x), view(host)
    assert (part.shape, part.nbytes, part.contiguous) == (model.shape, model.nbytes, model.flags.c_contiguous)
    assert not model.size or all(
        a == b for a, b, n in zip(part.strides, model.strides, part.shape, strict=True) if n > 1
    )
    np.testing.assert_array_equal(part.numpy(), model)
    np.testing.assert_array_equal(cuda.to_device(part).numpy(), model)
    assert part.numpy().flags.c_contiguous
    part.fill(7), model.fill(7)
    np.testing.assert_array_equal(x.numpy(), host)
    source = counting(model.shape[::-1], dtype)
    cuda.copy(part, cuda.to_device(source).T)
    model[...] = source.T
    np.testing.assert_array_equal(x.numpy(), host)


@given(views(), st.data())
def test_a_reshape_works_wherever_numpys_needs_no_copy(case, data):
    view, host = case[1], counting(case[0])
    part, model, wanted = view(cuda.to_device(host)), view(host), []
    while model.size and (left := model.size // int(np.prod(wanted))) > 1:
        wanted.append(data.draw(st.sampled_from([n for n in range(2, left + 1) if left % n == 0])))
    wanted = wanted if model.size else [0, 3]
    if np.shares_memory(model.reshape(wanted), host) or not model.size:
        np.testing.assert_array_equal(part.reshape(wanted).numpy(), model.reshape(wanted))
    else:
        with pytest.raises(ValueError, match="without a copy"):
            part.reshape(wanted)


@given(st.lists(st.integers(0, 5), min_size=4, max_size=4), st.integers(1, 3), st.integers(1, 3), st.integers(1, 2))
def test_a_copy_within_one_array_is_right_or_refused(corners, rows, columns, step):
    host = counting((8, 12))
    x = cuda.to_device(host)
    target, source = (np.s_[r : r + rows, c : c + columns * step : step] for r, c in (corners[:2], corners[2:]))
    try:
        cuda.copy(x[target], x[source])
    except ValueError as error:
        assert "overlaps" in str(error) and (step > 1 or np.shares_memory(host[target], host[source]))
    else:
        assert not np.shares_memory(host[target], host[source])
        host[target] = host[source]
    np.testing.assert_array_equal(x.numpy(), host)


@pytest.mark.parametrize("how", ["enqueued", "graph", "plan", "blocking plan", "many"])
def test_a_token_is_appended_to_a_cache(stream, how):
    qkv, cache, plan = cuda.to_device(counting((1, 3 * 8))), filled((2, 5, 4), 0), Plan()
    target, source = cache[:, 3], qkv[0, 8:16].reshape(2, 4)
    if how == "graph":
        with stream.capture() as graph:
            cuda.copy_async(target, source, stream), cache[:, :2].fill_async(-1, stream)
        graph.launch(stream)
    elif "plan" in how:
        plan.fill(cache[:, :2], -1, stream)
        plan.copy_async(target, source, stream) if how == "plan" else plan.copy(target, source)
        plan.run()
    else:
        cuda.copy_async(target, source, stream) if how == "enqueued" else cuda.copy_many_async(
            [(target, source)], stream
        )
        cache[:, :2].fill_async(-1, stream)
    expected = np.zeros((2, 5, 4))
    expected[:, 3], expected[:, :2] = counting(24)[8:16].reshape(2, 4), -1
    np.testing.assert_array_equal(cache.numpy(), expected)


def test_rows_and_like_transposes_take_one_call(simulator, stream):
    x, y = filled((64, 32), 1), cuda.empty((64, 32))
    simulator.reset()
    cuda.copy_async(y[:, :8], x[:, 8:16], stream), cuda.copy_async(y.T, x.T, stream), x.T.numpy()
    copies = {name: count for name, count in simulator.calls.items() if "Memcpy" in name}
    assert copies == {"cuMemcpy2DAsync_v2": 1, "cuMemcpyAsync": 1, "cuMemcpyDtoHAsync_v2": 1}


def test_batched_products_of_views_give_attention(blas, random):
    tokens, heads, depth = 5, 3, 4
    host = random.standard_normal((tokens, 3 * heads * depth), "float32")
    qkv, scores, out = cuda.to_device(host), cuda.empty((heads, tokens, tokens)), cuda.empty((tokens, heads * depth))

    def split(x):
        return [x.reshape(tokens, 3, heads, depth)[:, part].transpose(1, 0, 2) for part in range(3)]

    (q, k, v), (host_q, host_k, host_v) = split(qkv), split(host)
    blas.gemm(q, k.transpose(0, 2, 1), scores)
    blas.gemm(scores, v, out.reshape(tokens, heads, depth).transpose(1, 0, 2))
    expected = (host_q @ host_k.transpose(0, 2, 1) @ host_v).transpose(1, 0, 2).reshape(tokens, -1)
    np.testing.assert_allclose(out.numpy(), expected, atol=1e-4)


def test_a_product_may_write_beside_its_operand(blas):
    x = filled((2, 6), 1)
    blas.gemm(x[:, :2], x[:, 2:4], x[:, 4:])
    assert x.numpy().tolist() == [[1, 1, 1, 1, 2, 2]] * 2
    with pytest.raises(ValueError, match="overlaps"):
        blas.gemm(x[:, :2], x[:, 2:4], x[:, 3:5])


@pytest.mark.parametrize("protocol", [Interface, Method])
def test_views_are_exported_and_come_back(protocol):
    host = counting((4, 6))
    part = cuda.to_device(host)[1:, ::2].T
    assert part.__cuda_array_interface__["strides"] == (8, 24)
    back = cuda.view(protocol(part))
    assert (back.ptr, back.strides) == (part.ptr, part.strides)
    np.testing.assert_array_equal(back.numpy(), host[1:, ::2].T)


def test_a_pinned_view_is_numpys_too():
    pinned = cuda.empty_pinned((4, 6))
    np.asarray(pinned)[...] = counting((4, 6))
    for export in (np.asarray, np.from_dlpack, cuda.Array.__array__, memoryview):
        np.testing.assert_array_equal(export(pinned[1:, ::2].T), counting((4, 6))[1:, ::2].T)
    with pytest.raises(BufferError, match="strided"):
        np.frombuffer(pinned.T)


def test_torch_takes_a_view_and_gives_one(torch):
    host = counting((4, 6))
    theirs = torch.from_dlpack(cuda.to_device(host)[:, 2:4].T)
    assert theirs.stride() == (1, 6)
    np.testing.assert_array_equal(cuda.view(theirs[1:]).numpy(), host[:, 2:4].T[1:])


def test_a_view_is_saved_and_loaded_into(tmp_path):
    x, y = cuda.to_device(counting((4, 6))), filled((4, 6), 0)
    safetensors.save({"x": x[:, 1:3].T}, tmp_path / "x.safetensors")
    safetensors.load_into(tmp_path / "x.safetensors", {"x": y[:, 4:].T})
    np.testing.assert_array_equal(y.numpy()[:, 4:], counting((4, 6))[:, 1:3])


def test_a_blocking_read_of_a_view_waits_for_its_work(stream):
    x = filled((4, 4), 0)
    x[:, 3].fill_async(1, stream)
    assert cuda.view(strided(x, lambda x: x[1:, 2:])).numpy().tolist() == [[0, 1]] * 3


def test_what_cannot_take_a_view_names_it(stream, blas, path):
    x, kernel = filled((4, 4), 1), axpy_kernel()
    pool = cudnn.Dnn(stream).pool2d("max", (1, 1, 4, 4), 1)
    with cufile.File(path) as file:
        for name, call in [
            ("buf", lambda: file.read(x.T)),
            ("buf", lambda: file.submit_read(x.T)),
            ("buf", lambda: Plan().read(file, x.T)),
            ("array", lambda: cufile.register(x.T)),
            ("argument 2 of axpy", lambda: kernel.launch(stream, 1, 1, 1, x.T, x, 1)),
            ("x", lambda: pool.run(x.T[None, None], cuda.empty(pool.out_shape))),
            ("x", lambda: blas.linear((4, 4), x).run(x.T, cuda.empty((4, 4)))),
            ("target, with a size, offsets or strides,", lambda: Plan().copy(x.T, filled(16, 0), size=4)),
        ]:
            with pytest.raises(ValueError, match=f"{name} must be C-contiguous"):
                call()


def test_bad_views_are_refused():
    x = filled((4, 6), 1)
    expanded = Interface(x, strides=(0, 4))
    for error, message, mistake in [
        (ValueError, "backwards", lambda: x[::-1]),
        (IndexError, "too many", lambda: x[0, 0, 0]),
        (IndexError, "axis 1", lambda: x[0, 6]),
        (IndexError, "fit", lambda: x[10**30]),
        (IndexError, "one ellipsis", lambda: x[..., ...]),
        (IndexError, "32 dimensions", lambda: x[(None,) * 31]),
        (TypeError, "not list", lambda: x[[0, 1]]),
        (ValueError, "each axis", lambda: x.transpose(0, 0)),
        (ValueError, "each axis", lambda: x.transpose(2, 0)),
        (ValueError, "strides", lambda: x.T.view("int16")),
        (ValueError, "one shape", lambda: cuda.copy(x[:, :2], filled(16, 0)[::2])),
        (ValueError, "overlap one another", lambda: cuda.copy(expanded, filled((4, 6), 0))),
        (ValueError, "overlap one another", lambda: cuda.view(expanded).fill(0)),
        (ValueError, "negative", lambda: cuda.view(strided(x, lambda x: x[::-1]))),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    assert x[:, :2].view("int16").strides == (24, 2) and (cuda.to_device(expanded).numpy() == 1).all()
