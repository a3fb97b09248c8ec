import pytest


@pytest.fixture
def stock(torch):
    return pytest.importorskip("torch.distributed.checkpoint")


@pytest.fixture
def dcp(torch):
    module = pytest.importorskip("accelrt.dcp")
    yield module
    module.release_buffers()


@pytest.fixture
def save(stock, dcp):
    return lambda state, path, **options: stock.save(state, storage_writer=dcp.Writer(path), **options)


@pytest.fixture
def load(stock, dcp):
    return lambda state, path, **options: stock.load(state, storage_reader=dcp.Reader(path), **options) or state
