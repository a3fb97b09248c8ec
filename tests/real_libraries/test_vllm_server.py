"""A whole vLLM server on the CPU and the loopback address, with --load-format accelrt."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import pytest
from support import HANG_SECONDS, ROOT

pytestmark = [pytest.mark.vllm, pytest.mark.simulator]

# Without the first four, vLLM probes an outside address and posts statistics.
VARIABLES = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
VARIABLES |= {"HF_HUB_OFFLINE": "1", "VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
OPTIONS = [
    *("--host", "127.0.0.1", "--load-format", "accelrt", "--served-model-name", "model", "--dtype", "float32"),
    *("--enforce-eager", "--max-model-len", "128", "--max-num-seqs", "4", "--kv-cache-memory-bytes", str(64 << 20)),
    *("-cc", '{"mode": 0, "custom_ops": ["none"]}', "--kernel-config", '{"enable_jit_warmup": false}'),
]
PROMPTS, NEW_TOKENS = ["The disk is slower than", "A checkpoint has many tensors, and each of them"], 12


def install_kernels(folder):
    (package := folder / "cpu_kernels-0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: cpu_kernels\nVersion: 0\n")
    (package / "entry_points.txt").write_text("[vllm.general_plugins]\ncpu_kernels = vllm_kernels:register\n")
    (folder / "vllm_kernels.py").symlink_to(ROOT / "tests/support/vllm_kernels.py")
    return folder


def request(port, path, body=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=HANG_SECONDS)
    try:
        connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        return json.load(connection.getresponse())
    finally:
        connection.close()


@contextmanager
def server(folder, model, *options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.cli.main",
        "serve",
        model,
        "--port",
        str(port),
        *OPTIONS,
        *options,
    ]
    variables = {"PYTHONPATH": str(install_kernels(folder / "plugins")), "VLLM_CACHE_ROOT": str(folder / "cache")}
    with (log := folder / "server.log").open("w") as output:
        environment = os.environ | VARIABLES | variables
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + HANG_SECONDS
        while "Application startup complete" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-8000:]
            time.sleep(0.2)
        yield port, log
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.parametrize("ranks", [1, 2], ids=["distilgpt2", "sharded on two ranks"])
def test_the_server_gives_the_tokens_of_transformers(tmp_path, ranks):
    pytest.importorskip("vllm")
    import transformers

    name, folder = "distilbert/distilgpt2", tmp_path / "model"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if ranks == 1:
        folder = os.path.dirname(transformers.utils.cached_file(name, "model.safetensors"))
    else:
        model.save_pretrained(folder, max_shard_size="60MB"), tokenizer.save_pretrained(folder)
        assert len(list(folder.glob("*.safetensors"))) > 2
    expected = []
    for prompt in PROMPTS:
        tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=NEW_TOKENS, do_sample=False)
        expected.append(tokens[0, -NEW_TOKENS:].tolist())

    options = "--tensor-parallel-size", str(ranks), "--model-loader-extra-config", '{"accelrt_ahead_bytes": 50000000}'
    with server(tmp_path, folder, *options) as (port, log):
        body = {"model": "model", "prompt": PROMPTS, "max_tokens": NEW_TOKENS, "temperature": 0}
        answer = request(port, "/v1/completions", json.dumps(body | {"return_token_ids": True}))
    assert [choice["token_ids"] for choice in answer["choices"]] == expected
    assert "Loading safetensors checkpoint shards: 100%" in log.read_text() and "vLLM reads it" not in log.read_text()
