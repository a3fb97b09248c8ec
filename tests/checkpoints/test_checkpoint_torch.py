"""Checkpoints with real torch and transformers. On the simulator torch can copy to a device, but not compute there."""

import inspect
import textwrap

import numpy as np
import pytest
from hypothesis import given
from support import on_hardware, torchrun
from support.batches import watch_batches
from support.indices import SHAPE, mixed_indices

from accelrt import MismatchError, cufile, safetensors

pytestmark = pytest.mark.torch
needs_the_hub = pytest.mark.skipif(on_hardware, reason="a hardware run has no network, and its pack no whole model")

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def theirs():
    return pytest.importorskip("safetensors.torch")


@pytest.fixture
def ours():
    return pytest.importorskip("accelrt.safetensors.torch")


def contents(tensors):
    import torch

    def raw(tensor):
        return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()

    return {name: (tensor.dtype, tensor.shape, raw(tensor)) for name, tensor in tensors.items()}


def model(torch, seed, tied=True):
    torch.manual_seed(seed)
    layers = torch.nn.Embedding(7, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 7)
    layers[1].running_mean.normal_(), layers[1].num_batches_tracked.fill_(seed)
    if tied:
        layers[2].weight = layers[0].weight
    return torch.nn.Sequential(*layers)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_dtype(torch, file, theirs, ours, device):
    tensors = {name: torch.randint(2, (3, 16), dtype=torch.uint8).view(getattr(torch, name)) for name in DTYPES}
    tensors |= {"empty": torch.ones(0, 2), "scalar": torch.tensor(1.5)}
    theirs.save_file(tensors, file)
    expected = file.read_bytes()
    for loaded in (
        safetensors.load(file, torch.device(device), framework="torch"),
        dict(safetensors.iterate(file, device, "torch")),
        ours.load_file(file, device),
        {name: tensor.to(device) for name, tensor in ours.load(expected).items()},
    ):
        assert contents(loaded) == contents(tensors) and {t.device.type for t in loaded.values()} == {device}
        assert safetensors.load_into(file, loaded) == ([], [])
        ours.save_file(loaded, file)
        assert file.read_bytes() == ours.save(loaded) == expected


def test_each_tensor_has_its_own_storage(torch, file):
    safetensors.save({name: np.full(100, ord(name), "float32") for name in "abc"}, file)
    with torch.device("meta"):
        tensor = safetensors.load(file, "cuda:0", framework="torch")["b"]
    other = torch.zeros(1000).cuda()
    assert tensor.untyped_storage().nbytes() == 400 and (tensor.cpu() == ord("b")).all() and not other.cpu().any()


def test_tensors_are_ordinary_ones_of_torchs_allocator(torch, file):
    sizes = [3 << 20, 512] * 6
    safetensors.save({f"t{number}": np.ones(size, "uint8") for number, size in enumerate(sizes)}, file)
    before = torch.cuda.memory_allocated()
    kept = [tensor for tensor in safetensors.load(file, 0, framework="torch").values() if tensor.nbytes == 512]
    assert torch.cuda.memory_allocated() - before == 6 * 512
    kept[0].untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated() - before == 5 * 512


def test_deterministic_algorithms_do_not_stop_a_load(torch, file, ours):
    tensors = {name: torch.randint(2, (3, 16), dtype=torch.uint8).view(getattr(torch, name)) for name in DTYPES}
    ours.save_file(tensors, file)
    torch.use_deterministic_algorithms(True)
    try:
        loaded = [safetensors.load(file, device, framework="torch") for device in ("cpu", 0)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert contents(loaded[0]) == contents(loaded[1]) == contents(tensors)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_module_as_save_model_writes_it(torch, file, theirs, device, dtype):
    theirs.save_model(saved := model(torch, 1), file)
    target = model(torch, 2).to(getattr(torch, dtype)).to(device)
    addresses = [tensor.data_ptr() for tensor in target.state_dict().values()]
    assert safetensors.load_into(file, target) == ([], [])
    assert contents(target.state_dict()) == contents(saved.to(getattr(torch, dtype)).state_dict())
    assert addresses == [tensor.data_ptr() for tensor in target.state_dict().values()]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_channels_last_and_lazy_views(torch, file, device):
    values = torch.randn(2, 3, 4, 5)
    target = torch.empty(2, 4, 5, 3, device=device).permute(0, 3, 1, 2)
    safetensors.save({"x": values}, file), safetensors.load_into(file, {"x": target})
    conjugate = torch.randn(3, dtype=torch.complex64).conj()
    safetensors.save({"x": target, "c": conjugate, "p": torch.nn.Parameter(values)}, file)
    expected = {"x": values, "c": conjugate.resolve_conj(), "p": values}
    assert contents(safetensors.load(file, framework="torch")) == contents(expected)


def test_state_that_a_module_makes_up_goes_through_its_hooks(torch, file):
    class Counter(torch.nn.Linear):
        counts = ()

        def get_extra_state(self):
            return torch.tensor(self.counts)

        def set_extra_state(self, state):
            self.counts = state.tolist()

    saved, target = Counter(2, 2), Counter(2, 2)
    saved.counts = [1, 2]
    safetensors.save(saved.state_dict(), file), safetensors.load_into(file, target)
    assert target.counts == [1, 2] and torch.equal(target.weight, saved.weight)


def test_autograd_sees_the_change(torch, file):
    layer = torch.nn.Linear(2, 2)
    loss = layer(torch.ones(1, 2, requires_grad=True)).sum()
    safetensors.save(torch.nn.Linear(2, 2).state_dict(), file), safetensors.load_into(file, layer)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        frozen = torch.nn.Linear(2, 2)
    assert safetensors.load_into(file, frozen) == ([], []) and torch.equal(frozen.weight, layer.weight)


def test_modules_that_cannot_be_filled(torch, file):
    safetensors.save(torch.nn.Linear(2, 2).state_dict(), file)
    with pytest.raises(ValueError, match="'weight'.*meta"):
        safetensors.load_into(file, torch.nn.Linear(2, 2, device="meta"))
    with pytest.raises(MismatchError, match="'weight' has the shape"):
        safetensors.load_into(file, torch.nn.Linear(3, 2))


@pytest.mark.parametrize(("name", "count"), [("torch", 8), ("numpy", 4)])
def test_the_drop_ins_take_the_packages_arguments(torch, name, count):
    def parameters(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    ours, theirs = (pytest.importorskip(f"{prefix}safetensors.{name}") for prefix in ("accelrt.", ""))
    assert len(ours.__all__) == count
    for function in ours.__all__:
        assert parameters(getattr(ours, function)) == parameters(getattr(theirs, function)), function


def test_models_cross_between_the_two_packages(torch, file, theirs, ours):
    theirs.save_model(saved := model(torch, 1), file)
    expected = file.read_bytes()
    target = model(torch, 2)
    assert ours.load_model(target, file) == theirs.load_model(model(torch, 3), file)
    ours.save_model(target, file)
    assert file.read_bytes() == expected and contents(target.state_dict()) == contents(saved.state_dict())
    for package in (theirs, ours):
        with pytest.raises(RuntimeError, match="share memory"):
            package.save_file(saved.state_dict(), file)
        with pytest.raises(ValueError, match="non contiguous"):
            package.save_file({"x": torch.ones(2, 3).T}, file)
        with pytest.raises(ValueError, match="invalid"):
            package.save_file({"x": np.ones(1)}, file)
        with pytest.raises(RuntimeError, match="Linear"):
            package.load_model(torch.nn.Linear(1, 1), file)


def test_load_model_reports_ties_as_the_package_does(torch, file, theirs, ours):
    for saved_tied in (True, False):
        theirs.save_model(model(torch, 1, saved_tied), file)
        results = [package.load_model(model(torch, 2, not saved_tied), file, False) for package in (ours, theirs)]
        assert results[0] == results[1] and any(results[0])


def test_safe_open_gives_torchs_slices(torch, file):
    safetensors.save({"x": (whole := torch.randn(4, 6, dtype=torch.bfloat16))}, file)
    for device in ("cpu", 0, torch.device("cuda:0")):
        part = safetensors.safe_open(file, "pt", device).get_slice("x")
        assert torch.equal(part[..., 1:5:2].cpu(), whole[..., 1:5:2]) and part[0].is_cuda == (device != "cpu")
    assert safetensors.safe_open(file, "pt", "meta").get_tensor("x").is_meta
    with pytest.raises(safetensors.SafetensorError, match="invalid"):
        safetensors.safe_open(file, "pt", "nowhere")


@pytest.mark.parametrize("device", ["cpu", 0])
@given(index=mixed_indices(negative_steps=False))
def test_lists_tensors_and_masks_give_torchs_result(torch, file, device, index):
    safetensors.save({"x": (whole := torch.arange(np.prod(SHAPE)).reshape(SHAPE).float())}, file, sync=False)
    part = safetensors.safe_open(file, "pt", device).get_slice("x")
    index = tuple(torch.from_numpy(item) if isinstance(item, np.ndarray) else item for item in index)
    try:
        expected = whole[index]
    except IndexError:
        with pytest.raises(IndexError):
            part[index]
    else:
        found = part[index]
        assert torch.equal(found.cpu(), expected) and found.is_contiguous() and found.is_cuda == (device == 0)


def test_a_tensor_of_one_element_indexes_as_it_does_in_numpy(torch, file):
    safetensors.save({"x": (whole := np.arange(400.0).reshape(4, 100))}, file)
    row = torch.tensor([2])
    np.testing.assert_array_equal(safetensors.safe_open(file, "np").get_slice("x")[row], whole[row], strict=True)


def test_a_tensor_of_rows_reads_only_those(torch, file):
    safetensors.save({"x": (whole := torch.randn(100, 64, dtype=torch.bfloat16))}, file)
    part, rows = safetensors.safe_open(file, "pt", 0).get_slice("x"), torch.tensor([9, 5])
    before = cufile.default_queue().stats()["bytes_read"]
    assert all(torch.equal(part[index].cpu(), whole[rows]) for index in ([9, 5], rows, rows.cuda()))
    assert cufile.default_queue().stats()["bytes_read"] - before == 3 * whole[rows].nbytes


def test_a_cold_load_that_hooks_cut_into_small_batches_bypasses_the_cache(torch, file, monkeypatch):
    saved, loaded = (torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(6))) for _ in "ab")
    safetensors.save(saved.state_dict(), file, sync=False)
    for layer in loaded:
        layer.register_load_state_dict_post_hook(lambda *_: None)
    directs, _ = watch_batches(monkeypatch, is_cold=True)
    safetensors.load_into(file, loaded)
    assert directs == [True] * 6 and all(map(torch.equal, saved.parameters(), loaded.parameters()))


RANK = """
    import sys, torch
    from torch.distributed.tensor import Partial, Replicate, Shard, init_device_mesh, zeros
    from accelrt import cufile, safetensors

    torch.distributed.init_process_group("gloo")
    mesh, whole = init_device_mesh("cpu", (2,)), safetensors.load(sys.argv[1], framework="torch")
    for placement in (Shard(0), Shard(1), Replicate()):
        module = torch.nn.ParameterDict(
            {name: zeros(tensor.shape, device_mesh=mesh, placements=[placement]) for name, tensor in whole.items()}
        )
        before = cufile.default_queue().stats()["bytes_read"]
        assert safetensors.load_into(sys.argv[1], module) == ([], [])
        read = cufile.default_queue().stats()["bytes_read"] - before
        own = sum(tensor.to_local().nbytes for tensor in module.values())
        assert own <= read < own + 4096, (own, read)
        assert all(torch.equal(module[name].full_tensor(), tensor) for name, tensor in whole.items())
    try:
        safetensors.load_into(sys.argv[1], {"one": zeros((1, 1), device_mesh=mesh, placements=[Partial()])})
    except ValueError as error:
        print("no one block" in str(error))
    try:
        safetensors.save({"one": zeros((2, 2), device_mesh=mesh, placements=[Shard(0)])}, sys.argv[1])
    except ValueError as error:
        print("one rank alone" in str(error) and "to_local" not in str(error))
    torch.distributed.destroy_process_group()
"""


def test_each_rank_reads_its_own_shard(torch, file, tmp_path):
    safetensors.save({"even": torch.randn(512, 512), "odd": torch.randn(301, 257), "one": torch.randn(1, 1)}, file)
    (tmp_path / "rank.py").write_text(textwrap.dedent(RANK))
    done = torchrun(2, tmp_path / "rank.py", file)
    assert done.stdout.count("True") == 4


@pytest.mark.skipif(on_hardware, reason="the hardware run has only a part of the model")
@needs_the_hub
def test_transformers_reads_the_shards_of_a_save(torch, tmp_path):
    transformers = pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).symlink_to(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", name))
    tokens = torch.tensor([[101, 7592, 2088, 102]])
    reference = transformers.AutoModel.from_pretrained(tmp_path)
    expected = reference(tokens).last_hidden_state
    safetensors.save(reference.state_dict(), tmp_path, max_shard_bytes=30_000_000)
    assert not (tmp_path / "model.safetensors").exists()
    torch.testing.assert_close(transformers.AutoModel.from_pretrained(tmp_path)(tokens).last_hidden_state, expected)
