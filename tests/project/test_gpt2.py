"""examples/gpt2.py against transformers, which runs on the CPU."""

import sys

import gpt2
import numpy as np
import pytest
import support
from support import ROOT, run

from accelrt import testing


@pytest.fixture
def transformers(torch):
    if not support.on_hardware:
        testing.start().register_source(gpt2.SOURCE)
    return pytest.importorskip("transformers")


def assert_it_agrees(torch, reference, folder, prompt, count):
    model, tokens = gpt2.GPT2(folder, len(prompt) + count + 2), list(prompt)
    for step in range(count):
        model.step.launch(model.stream) if step else model.start(prompt)
        with torch.no_grad():
            logits = reference(torch.tensor([tokens])).logits[0, -1].numpy()
        np.testing.assert_allclose(model.logits.numpy()[0], logits, atol=2e-3)
        tokens.append(int(logits.argmax()))
    assert model.generate(prompt, count) == tokens[len(prompt) :]
    return model


def test_a_small_random_model(torch, transformers, tmp_path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=301, n_embd=48, n_layer=2, n_head=3, initializer_range=0.2)
    reference = transformers.GPT2LMHeadModel(config).eval()
    reference.save_pretrained(tmp_path)
    assert_it_agrees(torch, reference, tmp_path, list(range(5, 40)), 6)


def test_distilgpt2_and_its_step_allocates_nothing(torch, transformers, simulator):
    reference = transformers.GPT2LMHeadModel.from_pretrained(folder := gpt2.find(gpt2.MODEL))
    prompt = transformers.AutoTokenizer.from_pretrained(gpt2.MODEL).encode("The meaning of life is")
    model = assert_it_agrees(torch, reference, folder, prompt, 12)
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0, len(prompt) :]
    assert model.generate(prompt, 12) == expected.tolist()
    simulator.reset()
    model.step.launch(model.stream)
    assert {name for name in simulator.calls if "Ctx" not in name} == {"cuGraphLaunch", "cuEventRecord"}


@pytest.mark.vendor
@pytest.mark.simulator  # the pack of `make hardware` has no room for the model
def test_the_program():
    pytest.importorskip("tokenizers")
    command = [sys.executable, ROOT / "examples/gpt2.py"]
    assert "The meaning of life is to be understood" in run([*command, "--tokens", "3"]).stdout
    assert "1024 tokens at most" in run([*command, "--tokens", "2000"], status=1).stderr
