"""safetensors.patched() with real transformers and diffusers, and real checkpoints that have old names."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run_python
from test_checkpoint_torch import contents, needs_the_hub

from accelrt import MismatchError, cufile, safetensors

pytestmark = pytest.mark.torch
GPT2, T5, MINILM = "distilbert/distilgpt2", "google-t5/t5-small", "sentence-transformers/all-MiniLM-L6-v2"
CLASSES = {GPT2: "AutoModelForCausalLM", T5: "AutoModelForSeq2SeqLM", MINILM: "AutoModel"}


@pytest.fixture
def transformers(torch, monkeypatch):
    module = pytest.importorskip("transformers")
    keep_from_kernels(module, monkeypatch.setattr)
    return module


def keep_from_kernels(transformers, replace=setattr):
    """On a device transformers fetches kernels from the hub, and computes buffers, which the simulator cannot."""
    initialize = transformers.PreTrainedModel._initialize_missing_keys

    def initialize_on_host(model, *arguments):
        if not any(parameter.is_cuda for parameter in model.parameters()):
            initialize(model, *arguments)

    replace(transformers.PreTrainedModel, "_initialize_missing_keys", initialize_on_host)
    replace(transformers.PreTrainedModel, "set_use_kernels", lambda *_, **__: None)


@pytest.fixture
def set_cold(torch, monkeypatch):
    """The kernel keeps the pages that any test still has mapped, so the answer is given here."""
    return lambda is_cold: monkeypatch.setattr("accelrt.safetensors._stand_in.is_mostly_uncached", lambda *_: is_cold)


@pytest.fixture
def experts(torch, transformers, tmp_path):
    """transformers fuses a Mixtral's experts as it loads them."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=99, num_hidden_layers=2, num_local_experts=12, **sizes)
    transformers.MixtralForCausalLM(config).save_pretrained(tmp_path, max_shard_size="100KB")
    return lambda **options: transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options)


def patched(load, **options):
    """The model, and the share of its bytes that accelrt read."""
    before = cufile.default_queue().stats()["bytes_read"]
    with safetensors.patched(**options):
        model = load()
    nbytes = cufile.default_queue().stats()["bytes_read"] - before
    return model, nbytes / sum(parameter.nbytes for parameter in model.parameters())


@needs_the_hub
@pytest.mark.parametrize("name", CLASSES)
def test_real_models_equal_stocks(transformers, set_cold, name):
    load = getattr(transformers, CLASSES[name]).from_pretrained
    expected = contents(load(name).state_dict())
    for is_cold, device in ((False, None), (True, None), (False, "cuda:0")):
        set_cold(is_cold)
        model, share = patched(lambda device=device: load(name, device_map=device))
        assert contents(model.state_dict()) == expected and model.device.type == ("cuda" if device else "cpu")
        assert share == pytest.approx(int(is_cold or bool(device)), abs=0.01)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_mixture_of_experts(experts, set_cold, dtype):
    set_cold(True)
    model, share = patched(lambda: experts(dtype=dtype))
    assert share >= 1 and contents(model.state_dict()) == contents(experts(dtype=dtype).state_dict())


@pytest.mark.parametrize("threads", [True, False])
def test_each_tensor_goes_to_its_own_device_in_its_own_dtype(transformers, set_cold, monkeypatch, tmp_path, threads):
    sizes = {"hidden_size": 48, "intermediate_size": 96, "max_position_embeddings": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=9, num_hidden_layers=2, **sizes)).save_pretrained(
        tmp_path
    )
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", str(int(not threads)))
    set_cold(False)
    options = {"device_map": {"embeddings": "cpu", "encoder": 0, "pooler": 0}, "dtype": "float16"}
    model, share = patched(lambda: transformers.AutoModel.from_pretrained(tmp_path, **options))
    expected = transformers.AutoModel.from_pretrained(tmp_path, dtype="float16")
    assert share > 0.5 and model.pooler.dense.weight.is_cuda
    assert contents(model.encoder.state_dict()) == contents(expected.encoder.state_dict())


@pytest.mark.parametrize("cause", ["memory", "ranks", "cached"])
def test_a_cold_file_stays_mapped_where_copies_would_not_do(experts, set_cold, monkeypatch, cause):
    set_cold(True)
    if cause == "memory":
        monkeypatch.setattr("accelrt.safetensors._stand_in.available_bytes", lambda: 1000)
    elif cause == "ranks":
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    model, share = patched(experts, cached=cause == "cached")
    assert share < 0.01 and contents(model.state_dict()) == contents(experts().state_dict())


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    from accelrt.safetensors import _host_memory

    assert _host_memory.available_bytes() > 1 << 20
    for folder in (tmp_path, tmp_path / "memory"):
        folder.mkdir(exist_ok=True)
        (folder / "memory.stat").write_text("anon 300\nfile 900\ntotal_rss 300\n")
        for name in ("memory.max", "memory.limit_in_bytes"):
            (folder / name).write_text("1000\n")
    monkeypatch.setattr(_host_memory, "_CGROUPS", tmp_path)
    assert _host_memory.available_bytes() == 700


def test_blocks_may_overlap_and_leave_no_file_open(experts, set_cold, open_descriptors):
    set_cold(True)
    expected = contents(patched(experts)[0].state_dict())
    gc.collect()
    before = open_descriptors()
    with safetensors.patched(), ThreadPoolExecutor(1) as pool:
        pool.submit(patched, experts).result()
        start = cufile.default_queue().stats()["bytes_read"]
        assert contents(experts().state_dict()) == expected
    assert cufile.default_queue().stats()["bytes_read"] > start
    assert open_descriptors() == before


@pytest.mark.parametrize("shard_size", ["10GB", "20KB"])
def test_diffusers(torch, set_cold, tmp_path, shard_size):
    diffusers = pytest.importorskip("diffusers")
    saved = diffusers.AutoencoderKL(block_out_channels=(32,), norm_num_groups=4)
    saved.save_pretrained(tmp_path, max_shard_size=shard_size)
    for is_cold in (False, True):
        set_cold(is_cold)
        model, share = patched(lambda: diffusers.AutoencoderKL.from_pretrained(tmp_path))
        assert contents(model.state_dict()) == contents(saved.state_dict())
        assert share == pytest.approx(int(is_cold), abs=0.05)


def test_the_packages_own_calls_keep_their_results_and_errors(torch, tmp_path):
    import safetensors as package
    import safetensors.torch as theirs

    from accelrt.safetensors import patched

    theirs.save_file(tensors := {"w": torch.rand(4, 6)}, file := tmp_path / "model.safetensors", {"a": "b"})
    (damaged := tmp_path / "damaged.safetensors").write_bytes(file.read_bytes()[:-1])
    with patched():
        assert contents(found := theirs.load_file(file, "cuda:0")) == contents(tensors) and found["w"].is_cuda
        with package.safe_open(file, "pt", 0) as opened:
            assert isinstance(opened, package.safe_open)
            assert opened.metadata() == {"a": "b"} and opened.get_slice("w").get_shape() == [4, 6]
            assert torch.equal(opened.get_slice("w")[1:, :2].cpu(), tensors["w"][1:, :2])
            with pytest.raises(package.SafetensorError):
                opened.get_tensor("absent")
        assert package.safe_open(file, "np").get_tensor("w").shape == (4, 6)
        with pytest.raises(package.SafetensorError):
            theirs.load_file(damaged)
        with pytest.raises(FileNotFoundError):
            theirs.load_file(tmp_path / "absent")


@needs_the_hub
def test_the_names_come_back_though_transformers_is_imported_within_the_block(torch):
    code = f"""
    import safetensors as package
    stock = package.safe_open
    with pytest.raises(ZeroDivisionError), safetensors.patched():
        assert "transformers" not in sys.modules
        import transformers
        from test_pretrained import keep_from_kernels
        keep_from_kernels(transformers)
        transformers.AutoModel.from_pretrained("{MINILM}", device_map=0)
        hook = transformers.core_model_loading.spawn_materialize
        1 / 0
    assert cufile.default_queue().stats()["bytes_read"] > 80e6
    assert transformers.core_model_loading.spawn_materialize is hook.args[0]
    users = [module for name, module in sys.modules.items() if name.startswith(("transformers", "safet", "accelerate"))]
    assert {{vars(module).get("safe_open", stock) for module in users}} == {{stock}}
    """
    run_python(code, torch=True)


@needs_the_hub
@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        (GPT2, "GPT2Model", {"rename": lambda name: name.removeprefix("transformer."), "ignore": ["*.attn.bias"]}),
        (T5, "T5ForConditionalGeneration", {"ignore": ["decoder.*.EncDecAttention.relative_attention_bias.weight"]}),
        (MINILM, "BertModel", {"ignore": ["*.position_ids"]}),
    ],
)
def test_real_checkpoints_with_old_names_load_strictly(torch, transformers, name, kind, options):
    expected = getattr(transformers, kind).from_pretrained(name)
    model, folder = type(expected)(expected.config), Path(transformers.utils.cached_file(name, "config.json")).parent
    with pytest.raises(MismatchError):
        safetensors.load_into(folder, model)
    assert safetensors.load_into(folder, model, **options) == ([], [])
    assert contents(model.state_dict()) == contents(expected.state_dict())
