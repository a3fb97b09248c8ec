"""load_into beside load_state_dict, on real torch and transformers. Outputs count too: not all state is saved."""

import copy
import textwrap
import warnings
import weakref

import gpt2
import pytest
from support import torchrun
from support.system_calls import descriptors, interrupted

from accelrt import MismatchError, safetensors

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.safetensors"


class Scaled(nn.Linear):
    """A quantiser, whose scale is neither a parameter nor a buffer."""

    def __init__(self):
        super().__init__(4, 4)
        self.scale = torch.rand(1, device="cpu")

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "scale"] = self.scale

    def _load_from_state_dict(self, state, prefix, *others):
        self.scale = state.pop(prefix + "scale")
        super()._load_from_state_dict(state, prefix, *others)
        self.weight.data *= 2

    def forward(self, x):
        return super().forward(x) * self.scale


class Counted(nn.Linear):
    def get_extra_state(self):
        return self.weight.sum()

    def set_extra_state(self, state):
        self.bias.data += state + self.weight.mean()


class Renaming(nn.Sequential):
    def load_state_dict(self, state, strict=True):
        return super().load_state_dict({key.removeprefix("module."): -value for key, value in state.items()}, strict)


class Clamping(torch.Tensor):
    def copy_(self, other):
        return super().copy_(other.clamp(min=0))


def linear():
    return nn.Linear(4, 4)


def chain(*middle):
    return nn.Sequential(linear(), *middle, linear())


def with_pre_hook(module, hook):
    module.register_load_state_dict_pre_hook(lambda module, state, prefix, *_: hook(module, state, prefix))
    return module


def with_post_hook(module, hook):
    module.register_load_state_dict_post_hook(hook)
    return module


def negate(module, state, prefix):
    state[prefix + "weight"] = -state[prefix + "weight"]


def strip_wrapper(module, state, prefix):
    assert isinstance(state, dict) and len({**state}) == len(state | {}) == len(state.copy())
    for key in list(state):
        state[key.removeprefix("module.")] = state.pop(key)


def follow_first(module, _):
    module[-1].bias.data += module[0].bias


def reads_its_neighbour():
    first = linear()
    return nn.Sequential(first, with_pre_hook(linear(), lambda m, state, p: state[p + "bias"].add_(first.bias.data)))


def keeps_the_state():
    kept = []
    model = with_pre_hook(chain(), lambda module, state, prefix: kept.append(state))
    return with_post_hook(model, lambda module, _: module[0].bias.data.add_(kept[0]["1.bias"]) is None or None)


def hooked_once():
    handle = (layer := linear()).register_load_state_dict_pre_hook(lambda *_: handle.remove())
    return chain(layer)


def with_subclass():
    (layer := linear()).register_buffer("bound", torch.randn(4).as_subclass(Clamping))
    return layer


def with_scalar():
    (layer := linear()).gain = nn.Parameter(torch.rand(()))
    return layer


def with_flat_weights():
    model, flat = chain(), torch.rand(20)
    model[0].weight.data, model[1].weight.data = flat[:16].view(4, 4), flat[4:].view(4, 4)
    return model


def pruned():
    from torch.nn.utils import prune

    return chain(prune.random_unstructured(linear(), "weight", 0.5))


def quantised(observed=False):
    from torch.ao import quantization

    model = chain(nn.ReLU())
    model.qconfig = quantization.get_default_qat_qconfig("fbgemm")
    quantization.prepare_qat(model, inplace=True)
    if observed:
        model(torch.randn(8, 4))
    return model


def checkpointed():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    return chain(checkpoint_wrapper(chain()))


def state_of(make, change=lambda state: state):
    return lambda: change(dict(make().state_dict()))


def without(*endings):
    return lambda state: {key: value for key, value in state.items() if not key.endswith(endings)}


def wrapped(state):
    return {f"module.{key}": value for key, value in state.items()}


def unrelated(state):
    return {key: torch.rand_like(value) for key, value in state.items()}


parametrizations = nn.utils.parametrizations
CASES = {  # how to make the module, and the checkpoint if that is not the state of another such module
    "a pre-hook": [lambda: chain(with_pre_hook(linear(), negate))],
    "a post-hook": [lambda: with_post_hook(chain(), follow_first)],
    "a hook that renames all": [lambda: with_pre_hook(chain(), strip_wrapper), state_of(chain, wrapped)],
    "a hook that reads its neighbour": [reads_its_neighbour],
    "a hook that keeps the state": [keeps_the_state],
    "a hook that removes itself": [hooked_once],
    "a hook that forgives": [
        lambda: with_post_hook(chain(), lambda _, keys: keys.missing_keys.clear()),
        state_of(chain, without("bias")),
    ],
    "its own loading": [lambda: chain(Scaled(), Scaled())],
    "its own load_state_dict": [lambda: Renaming(linear()), state_of(lambda: Renaming(linear()), wrapped)],
    "extra state": [lambda: chain(Counted(4, 4))],
    "a subclass of tensor": [with_subclass],
    "weights that overlap": [with_flat_weights, state_of(chain)],
    "one module twice": [lambda: nn.Sequential(*[linear()] * 2), state_of(chain)],
    "an old BatchNorm": [
        lambda: chain(nn.BatchNorm1d(4)),
        state_of(lambda: chain(nn.BatchNorm1d(4)), lambda state: unrelated(without("tracked")(state))),
    ],
    "one element for a scalar": [with_scalar, state_of(with_scalar, lambda state: state | {"gain": torch.rand(1)})],
    "weight_g and weight_v": [
        lambda: chain(parametrizations.weight_norm(linear())),
        state_of(lambda: chain(nn.utils.weight_norm(linear()))),
    ],
    "weight_norm": [lambda: chain(parametrizations.weight_norm(linear()))],
    "the old weight_norm": [lambda: chain(nn.utils.weight_norm(linear()))],
    "spectral_norm": [lambda: chain(parametrizations.spectral_norm(linear()))],
    "the old spectral_norm": [lambda: chain(nn.utils.spectral_norm(linear()))],
    "orthogonal": [lambda: chain(parametrizations.orthogonal(linear()))],
    "pruning": [pruned],
    "lazy modules": [
        lambda: chain(nn.LazyLinear(4), nn.LazyBatchNorm1d()),
        state_of(lambda: chain(linear(), nn.BatchNorm1d(4))),
    ],
    "quantisation": [quantised, state_of(lambda: quantised(observed=True))],
    "activation checkpoints": [checkpointed],
    "an encoder layer": [lambda: nn.TransformerEncoderLayer(4, 2, 8)],
    "TorchScript": [lambda: torch.jit.script(chain())],
}


def made(make, seed):
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what torch deprecates, and users still have
        return make()


def assert_alike(found, expected):
    x = torch.rand(3, 4)
    for results in (lambda module: dict(module.state_dict()), lambda module: module.eval()(x)):
        torch.testing.assert_close(results(found), results(expected), rtol=0, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_a_module_ends_as_load_state_dict_leaves_it(file, case):
    make, make_state = [*CASES[case], state_of(CASES[case][0])][:2]
    safetensors.save(made(make_state, 1), file)
    ours, theirs, reports = made(make, 2), made(make, 2), []
    theirs.load_state_dict(safetensors.load(file, framework="torch"))
    assert safetensors.load_into(file, ours, progress=lambda *report: reports.append(report)) == ([], [])
    assert_alike(ours, theirs)
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]


@pytest.mark.parametrize("case", ["a pre-hook", "a post-hook", "its own loading", "an old BatchNorm", "weight_norm"])
@pytest.mark.parametrize("fault", ["missing", "unexpected", "shape"])
@pytest.mark.parametrize("strict", [False, True])
def test_a_misfit_leaves_a_module_untouched_or_as_load_state_dict_does(file, case, fault, strict):
    make = CASES[case][0]
    state = made(state_of(make), 1)
    state |= {"unexpected": {"1.more": torch.ones(1)}, "shape": {"1.bias": torch.ones(9)}}.get(fault, {})
    safetensors.save(without("1.bias")(state) if fault == "missing" else state, file)
    ours, theirs = made(make, 2), made(make, 2)
    try:
        expected = theirs.load_state_dict(safetensors.load(file, framework="torch"), strict)
    except RuntimeError:
        with pytest.raises(MismatchError, match="1.bias|1.more") as caught:
            safetensors.load_into(file, ours, strict=strict)
        is_untouched = "nothing was loaded" in str(caught.value)
        assert is_untouched or case != "an old BatchNorm"
        assert_alike(ours, made(make, 2) if is_untouched else theirs)
    else:
        assert safetensors.load_into(file, ours, strict=strict) == tuple(expected)
        assert_alike(ours, theirs)


def test_a_misfit_is_found_once_the_first_hook_has_renamed_all(file):
    safetensors.save(wrapped(without("1.bias")(chain().state_dict())), file)
    with pytest.raises(MismatchError, match="nothing was loaded: it lacks '1.bias'"):
        safetensors.load_into(file, model := made(lambda: with_pre_hook(chain(), strip_wrapper), 2))
    assert_alike(model, made(chain, 2))


def test_state_that_nothing_would_load_is_not_passed_over(file):
    class SavesOnly(Scaled):
        _load_from_state_dict = nn.Module._load_from_state_dict

    safetensors.save(SavesOnly().state_dict(), file)
    with pytest.raises(MismatchError, match="nothing was loaded: it also has 'scale'"):
        safetensors.load_into(file, SavesOnly())


@pytest.mark.parametrize("is_hooked", [False, True])
def test_floats_do_not_become_integers_unasked(file, is_hooked):
    (module := nn.Module()).register_buffer("x", torch.ones(2, dtype=torch.uint8))
    if is_hooked:
        with_pre_hook(module, lambda module, state, prefix: state["x"] is None or None)
    safetensors.save({"x": torch.tensor([0.4, 3.7])}, file)
    with pytest.raises(MismatchError, match="nothing was loaded.*cast='unsafe'"):
        safetensors.load_into(file, module)
    assert module.x.tolist() == [1, 1] and safetensors.load_into(file, module, cast="unsafe") == ([], [])
    assert module.x.tolist() == [0, 3]


def test_hooked_modules_take_the_memory_of_one_at_a_time(file):
    seen, alive = [], []

    def watch(module, state, prefix):
        seen.extend(weakref.ref(tensor) for tensor in state.values())
        alive.append(sum(reference() is not None for reference in seen))

    model = nn.Sequential(*(with_pre_hook(chain(), watch) for _ in range(5)))
    safetensors.save(model.state_dict(), file)
    safetensors.load_into(file, with_pre_hook(model, lambda module, state, prefix: list(state) and None))
    assert alive == [4] * 5


def test_an_interrupt_leaves_a_modules_hooks_as_they_were(file):
    safetensors.save((model := nn.Sequential(with_pre_hook(Scaled(), negate))).state_dict(), file)
    safetensors.load_into(file, model)
    hooks, before, line, was_reached = dict(model[0]._load_state_dict_pre_hooks), descriptors(), 0, True
    while was_reached:
        was_reached, _error = interrupted(line := line + 1, lambda: safetensors.load_into(file, model))
        assert model[0]._load_state_dict_pre_hooks == hooks and descriptors() == before


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.rnn, self.scaled = linear(), nn.BatchNorm1d(4), nn.GRU(4, 4), Scaled()
        self.last = parametrizations.weight_norm(linear())
        self.last.bias = self.first.bias
        self.first.weight.requires_grad, self.first.weight.note = False, "kept"

    def forward(self, x):
        return self.last(self.scaled(self.rnn(self.norm(self.first(x)))[0]))


def test_a_module_on_the_meta_device_gets_its_memory(file):
    safetensors.save(without("tracked", "last.bias")(Mixed().state_dict()), file)
    with torch.device("meta"):
        ours = Mixed()
    optimizer = torch.optim.SGD(ours.first.parameters(), 0.1)
    with pytest.raises(MismatchError, match="'first.weight' is on the meta device.*device="):
        safetensors.load_into(file, ours)
    assert safetensors.load_into(file, ours, device="cpu") == ([], [])
    (theirs := Mixed()).load_state_dict(safetensors.load(file, framework="torch"), strict=False)
    assert_alike(ours, theirs)
    assert ours.last.bias is ours.first.bias is optimizer.param_groups[0]["params"][1]
    assert type(ours.first.weight) is nn.Parameter and not ours.first.weight.requires_grad
    assert ours.first.weight.note == "kept"


@pytest.mark.parametrize("device", [0, "cuda"])
def test_what_the_checkpoint_lacks_stays_on_the_meta_device(file, device):
    safetensors.save(state := without("1.bias")(chain().state_dict()), file)
    model = chain().to("meta")
    with pytest.warns(UserWarning, match="'1.bias'"):
        assert safetensors.load_into(file, model, strict=False, device=device) == (["1.bias"], [])
    assert model[1].bias.is_meta and model[1].weight.is_cuda and torch.equal(model[1].weight.cpu(), state["1.weight"])


TINY = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
DECODER = TINY | {"num_key_value_heads": 1, "tie_word_embeddings": True, "pad_token_id": 0}
ARCHITECTURES = {
    "LlamaForCausalLM": DECODER,
    "Qwen3ForCausalLM": DECODER | {"head_dim": 8},
    "MixtralForCausalLM": DECODER | {"num_local_experts": 3},
    "Gemma2ForCausalLM": DECODER | {"head_dim": 8},
    "MambaForCausalLM": {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2},
    "GPT2LMHeadModel": {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 2},
    "BertForMaskedLM": TINY,
    "T5EncoderModel": {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2},
    "ResNetModel": {"embedding_size": 4, "hidden_sizes": [4, 8], "depths": [1, 1]},
    "Wav2Vec2Model": TINY | {"conv_dim": [4, 4], "conv_stride": [2, 2], "conv_kernel": [3, 3]},
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_transformers_models(file, name):
    kind = getattr(pytest.importorskip("transformers"), name)
    config, theirs = kind.config_class(**ARCHITECTURES[name]), pytest.importorskip("safetensors.torch")
    x = {"ResNetModel": torch.rand(1, 3, 16, 16), "Wav2Vec2Model": torch.rand(1, 64)}.get(
        name, torch.arange(1, 6)[None]
    )
    theirs.save_model(kind(config), file)
    theirs.load_model(expected := kind(config), file)
    plain = kind(config)
    assert safetensors.load_into(file, plain) == ([], [])

    with torch.device("meta"):
        empty = kind(copy.deepcopy(config))
    if computed := [key for key, _ in empty.named_buffers() if key not in empty.state_dict()]:
        with pytest.raises(MismatchError, match=f"nothing was loaded: it cannot fill .*{computed[0]}") as caught:
            safetensors.load_into(file, empty, device="cpu")
        assert sorted(caught.value.missing) == sorted(computed) and all(x.is_meta for x in empty.parameters())
    for key in computed:
        path, _, attribute = key.rpartition(".")
        setattr(empty.get_submodule(path), attribute, expected.get_buffer(key))
    assert safetensors.load_into(file, empty, device="cpu") == ([], [])
    for model in (plain, empty):
        assert len(list(model.parameters())) == len(list(expected.parameters()))
        torch.testing.assert_close(model.eval()(x)[0], expected.eval()(x)[0], rtol=0, atol=0)


def test_the_manuals_way_to_fill_a_llamas_buffers(file):
    transformers = pytest.importorskip("transformers")
    expected, x = transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER)), torch.arange(1, 6)[None]
    safetensors.save(expected.state_dict(), file)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(expected.config)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to("cpu")
    safetensors.load_into(file, model, device="cpu")
    assert torch.equal(model(x).logits, expected(x).logits)


@pytest.mark.simulator  # the pack of `make hardware` has no room for the model
def test_distilgpt2_from_the_meta_device_and_saved_over_its_own_shards(tmp_path):
    transformers = pytest.importorskip("transformers")
    reference = transformers.GPT2LMHeadModel.from_pretrained(published := gpt2.find(gpt2.MODEL))
    prompt = torch.tensor([[464, 3616, 286, 1204, 318]])

    def loaded(path, **options):
        with torch.device("meta"):
            model = transformers.GPT2LMHeadModel(reference.config).eval()
        missing, unexpected = safetensors.load_into(path, model, device="cpu", **options)
        assert missing == [] and all(name.endswith(".attn.bias") for name in unexpected)  # the masks of old releases
        assert model.lm_head.weight is model.transformer.wte.weight
        assert torch.equal(model(prompt).logits, reference(prompt).logits)
        return model

    loaded(published, strict=False)
    reference.save_pretrained(tmp_path, max_shard_size="100MB")
    safetensors.save(loaded(tmp_path).state_dict(), tmp_path, {"format": "pt"}, max_shard_bytes=100_000_000)
    safetensors.save(loaded(tmp_path).state_dict(), tmp_path, {"format": "pt"}, max_shard_bytes=100_000_000)
    assert {*tmp_path.glob("*.safetensors")} == {tensor.file for tensor in safetensors.inspect(tmp_path).values()}
    loaded(tmp_path)
    assert torch.equal(transformers.GPT2LMHeadModel.from_pretrained(tmp_path)(prompt).logits, reference(prompt).logits)


FSDP = """
    import sys, torch
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import init_device_mesh
    from accelrt import safetensors
    from test_checkpoint_modules import checkpointed

    torch.distributed.init_process_group("gloo")
    mesh, x, expected = init_device_mesh("cpu", (2,)), torch.ones(3, 4), checkpointed()
    expected.load_state_dict(safetensors.load(sys.argv[1], framework="torch"))
    for where in ("cpu", "meta"):
        with torch.device(where):
            model = checkpointed()
        fully_shard(model[1], mesh=mesh), fully_shard(model, mesh=mesh)
        if where == "cpu":
            model(x)  # which leaves the root's parameters unsharded
        assert safetensors.load_into(sys.argv[1], model, device="cpu") == ([], [])
        assert torch.equal(model(x), expected(x))
        whole = {name: tensor.full_tensor() for name, tensor in model.state_dict().items()}
        torch.testing.assert_close(whole, dict(expected.state_dict()), rtol=0, atol=0)
        print("alike")
    torch.distributed.destroy_process_group()
"""


def test_fsdp2_after_a_forward_pass_and_from_the_meta_device(file, tmp_path):
    safetensors.save(checkpointed().state_dict(), file)
    (tmp_path / "rank.py").write_text(textwrap.dedent(FSDP))
    done = torchrun(2, tmp_path / "rank.py", file)
    assert done.stdout.count("alike") == 4


def test_a_plain_attribute_on_the_meta_device_is_filled_if_tied_and_else_named(file):
    safetensors.save(state := nn.Linear(4, 4).state_dict(), file)
    with torch.device("meta"):
        model = nn.Linear(4, 4)
        model.turned, model.rotation = model.weight.detach().t(), torch.eye(4)
    with pytest.raises(MismatchError, match="nothing was loaded: it cannot fill 'rotation',"):
        safetensors.load_into(file, model, device="cpu")
    with pytest.warns(UserWarning, match="meta device.*: 'rotation'$"):
        assert safetensors.load_into(file, model, strict=False, device="cpu") == (["rotation"], [])
    assert torch.equal(model.turned, state["weight"].t())
