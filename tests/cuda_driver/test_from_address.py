"""Arrays over memory that the caller manages."""

import gc
import weakref

import numpy as np
import pytest
from support import fake_library, filled, run_python

from accelrt import cuda, cufile


def test_it_is_the_same_memory(path, data):
    pool = filled((4, 1000), 0, "uint8")
    page = cuda.from_address(pool.ptr + 2000, (10, 25), "int32", owner=pool)
    assert (page.ptr, page.shape, page.dtype, page.device) == (pool.ptr + 2000, (10, 25), np.int32, 0)
    with cufile.File(path) as file:
        file.read(page)
    assert (pool.numpy()[2] == data[:1000]).all() and not pool.numpy()[[1, 3]].any()
    assert cuda.from_address(0, (0, 3), "float32").numpy().shape == (0, 3)


def test_work_on_the_same_bytes_is_awaited_by_way_of_any_array(stream):
    pool = filled(1 << 20, 0)
    cuda.from_address(pool.ptr, 100, "float32").fill_async(1, stream)
    assert pool.numpy()[:101].sum() == 100
    pool.fill_async(2, stream)
    assert (cuda.from_address(pool.ptr + 40, 100, "float32").numpy() == 2).all()


def test_the_owner_lasts_as_long_as_the_work(stream):
    class Pool:
        memory = None

    owner = Pool()
    owner.memory, alive = cuda.empty(10), weakref.ref(owner)
    cuda.from_address(owner.memory.ptr, 10, "float32", owner=owner)[2:].fill_async(1, stream)
    del owner
    gc.collect()
    assert alive() is not None
    stream.synchronize()
    assert alive() is None


def test_an_owner_that_is_closed_keeps_its_memory():
    with filled(10, 3) as pool:
        page = cuda.from_address(pool.ptr, 10, "float32", owner=pool)
    assert (page.numpy() == 3).all()


def test_bad_addresses_are_refused():
    x, pinned, host = cuda.empty(1 << 20, "uint8"), cuda.empty_pinned(8), np.zeros(8)
    for address, shape, dtype, error, message in [
        (0, 1, "uint8", ValueError, "null"),
        (-1, 1, "uint8", ValueError, "address"),
        (1 << 64, 1, "uint8", OverflowError, "address"),
        (float(x.ptr), 1, "uint8", TypeError, "address"),
        (host.ctypes.data, 1, "uint8", ValueError, "not in device memory"),
        (pinned.ptr, 1, "uint8", ValueError, "pinned host memory"),
        (x.ptr + 2, 1, "float32", ValueError, "multiple of 4"),
        (x.ptr + 1, 1 << 20, "uint8", ValueError, f"ends {(1 << 20) - 1} bytes after"),
        (x.ptr, 1 << 62, "uint8", ValueError, "the allocation ends"),
        (x.ptr, -1, "uint8", ValueError, "shape"),
    ]:
        with pytest.raises(error, match=message):
            cuda.from_address(address, shape, dtype)


def test_another_devices_memory_is_refused(second_device):
    x = cuda.empty(8, device=second_device)
    with pytest.raises(ValueError, match="is on device 1, and not on device 0"):
        cuda.from_address(x.ptr, 8, "float32")
    assert cuda.from_address(x.ptr, 8, "float32", cuda.Device(second_device)).device == 1


def test_in_a_capture(stream):
    pool = filled(8, 0)
    address = pool.ptr
    with stream.capture() as graph:
        cuda.from_address(address + 16, 4, "float32").fill_async(1, stream)
    graph.launch(stream)
    assert pool.numpy(stream=stream).tolist() == [0] * 4 + [1] * 4


def test_it_costs_one_driver_call(simulator):
    address = (pool := cuda.empty(8)).ptr
    simulator.reset()
    cuda.from_address(address, 8, "float32", owner=pool)
    assert simulator.calls == {"cuPointerGetAttributes": 1}


def test_pages_of_a_torch_tensor(torch):
    values = torch.arange(64, dtype=torch.int32).reshape(4, 16)
    pool = values.cuda()
    page = cuda.from_address(pool[2].data_ptr(), 16, "int32", owner=pool)
    assert page.numpy(stream=torch.cuda.current_stream()).tolist() == values[2].tolist()


# Eight pieces are reserved, as for an expandable segment of torch's, and all but the fourth are mapped.
RESERVED_RANGE = """
int accelrt_stand_in;
enum { START = 1 << 30, PIECE = 2 << 20 };
long cuDeviceGetCount(int *count) { return *count = 1, 0; }
long cuDeviceGetName(char *name) { return *name = 0; }
long cuPointerGetAttribute(void *value, int attribute, long address) {
    long piece = (address - START) / PIECE;
    if (piece >= 8) return 1;
    if (attribute == 2) *(int *)value = 2;
    if (attribute == 11) *(long *)value = START;
    if (attribute == 12) *(long *)value = 8 * PIECE;
    if (attribute == 13) *(char *)value = piece != 3;
    if (attribute == 18) *(long *)value = PIECE;
    if (attribute == 19) *(long *)value = START + piece * PIECE;
    return 0;
}
long cuPointerGetAttributes(unsigned count, int *attributes, void **values, long address) {
    while (count--) cuPointerGetAttribute(values[count], attributes[count], address);
    return 0;
}
"""


@pytest.mark.simulator
def test_an_array_spans_mapped_pieces_and_no_gap(tmp_path):
    code = """
        for first, count in ((0, 3), (4, 4), (2, 3), (3, 1), (6, 3)):
            try:
                print(cuda.from_address((1 << 30) + first * (2 << 20), (count, 2 << 20), "uint8").shape[0])
            except ValueError as error:
                print("ends" if "allocation ends" in str(error) else "unmapped")
    """
    driver = fake_library("cuda", tmp_path / "lib.so", extra=RESERVED_RANGE)
    output = run_python(code, devices=False, env={"ACCELRT_LIB_CUDA": driver}).stdout
    assert output.split() == ["3", "4", "ends", "unmapped", "ends"]
