"""Loading and saving checkpoints on the host, beside the safetensors package. Every result is verified."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import timed

from accelrt import safetensors

package = pytest.importorskip("safetensors")
peer = pytest.importorskip("safetensors.numpy")

# A Llama of 1,024 dimensions, with grouped queries: 492 MB in bfloat16.
LAYER = {
    **{"q": (1024, 1024), "k": (256, 1024), "v": (256, 1024), "o": (1024, 1024)},
    **{"gate": (2816, 1024), "up": (2816, 1024), "down": (1024, 2816), "norm1": (1024,), "norm2": (1024,)},
}
SHAPES = {"embed": (32000, 1024), "head": (32000, 1024)}
SHAPES |= {f"layer{number}_{name}": shape for number in range(16) for name, shape in LAYER.items()}


@pytest.fixture
def torch() -> Any:
    return pytest.importorskip("torch")


@pytest.fixture
def theirs(torch: Any) -> Any:
    return pytest.importorskip("safetensors.torch")


@pytest.fixture
def weights(torch: Any) -> dict[str, Any]:
    torch.manual_seed(0)
    return {name: torch.rand(shape, dtype=torch.bfloat16) for name, shape in SHAPES.items()}


@pytest.fixture
def file(tmp_path: Path) -> Iterator[Path]:
    yield tmp_path / "model.safetensors"
    empty(tmp_path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def set_cache(path: Path, cache: str) -> None:
    sync(path)
    with path.open("rb", buffering=0) as opened:
        if cache == "cold":
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while cache == "warm" and opened.read(8 << 20):
            pass


def assert_same(torch: Any, found: dict[str, Any], expected: dict[str, Any]) -> None:
    assert found.keys() == expected.keys() and all(torch.equal(found[name], expected[name]) for name in expected)


@pytest.mark.parametrize(("cache", "aim"), [("warm", 1), ("cold", 1.5)])
def test_into_a_module(compare: Any, torch: Any, theirs: Any, weights: Any, file: Path, cache: str, aim: float) -> None:
    theirs.save_file(weights, file)
    ours, other = (torch.nn.ParameterDict({name: torch.zeros_like(x) for name, x in weights.items()}) for _ in range(2))
    steps: dict[str, Callable[[], object]] = {
        "accelrt": lambda: safetensors.load_into(file, ours),
        "load_state_dict(load_file())": lambda: other.load_state_dict(theirs.load_file(file)),
    }
    contenders = {name: timed(step, before=lambda: set_cache(file, cache)) for name, step in steps.items()}
    compare(f"492 MB into a torch module, {cache}", contenders, "ms", 11).faster(*steps, aim)
    for module in (ours, other):
        assert_same(torch, module.state_dict(), weights)


@pytest.mark.parametrize(("cache", "aim"), [("warm", 0.75), ("cold", 1.3)])
def test_columns(compare: Any, torch: Any, theirs: Any, weights: Any, file: Path, cache: str, aim: float) -> None:
    """The package's slice is a view of its mapping, so it has read nothing until it is made contiguous."""
    theirs.save_file(weights, file)
    slices = {name: np.s_[..., shape[-1] // 4 : shape[-1] // 2] for name, shape in SHAPES.items()}

    def with_get_slice() -> dict[str, Any]:
        with package.safe_open(file, "pt") as opened:
            return {name: opened.get_slice(name)[slices[name]].contiguous() for name in opened.offset_keys()}

    steps = {"accelrt": lambda: safetensors.load(file, framework="torch", slices=slices), "get_slice": with_get_slice}
    for step in steps.values():
        assert_same(torch, step(), {name: x[slices[name]] for name, x in weights.items()})
    contenders = {name: timed(step, before=lambda: set_cache(file, cache)) for name, step in steps.items()}
    compare(f"a quarter of the columns of 492 MB, {cache}", contenders, "ms", 11).faster(*steps, aim)


@pytest.mark.parametrize("durable", [False, True])
def test_save(compare: Any, theirs: Any, weights: Any, file: Path, durable: bool) -> None:
    other = file.with_name("other")

    def save_file() -> None:
        theirs.save_file(weights, other)
        for path in (other, other.parent) if durable else ():
            sync(path)

    contenders = {
        "accelrt": timed(lambda: safetensors.save(weights, file, sync=durable), before=lambda: empty(file.parent)),
        "save_file": timed(save_file, before=lambda: empty(file.parent)),
    }
    title = f"saving 492 MB, {'synced' if durable else 'to the page cache'}"
    compare(title, contenders, "ms", 11).faster("accelrt", "save_file", 1.3)
    safetensors.save(weights, file, sync=durable)
    assert file.read_bytes() == other.read_bytes()


def empty(folder: Path) -> None:
    for path in folder.iterdir():
        path.unlink()
    os.sync()


def write(path: Path, count: int, nbytes: int) -> Path:
    values = np.random.default_rng(0).random(nbytes // 4, "float32")
    peer.save_file({f"layer.{index}.weight": values + index for index in range(count)}, path)
    ours, expected = safetensors.load(path), peer.load_file(path)
    assert ours.keys() == expected.keys() and all(np.array_equal(ours[key], expected[key]) for key in expected)
    sync(path)
    return path


def peak_megabytes(module: str, statement: str, path: Path) -> float:
    code = f"""
import numpy, {module} as module
def peak(): return int(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])
before, path = peak(), {str(path)!r}
result = {statement}
print((peak() - before) * 1024 / 1e6)
"""
    return float(subprocess.check_output([sys.executable, "-c", code]))


def memory_verdict(ours: str, peers: str, path: Path) -> str:
    peaks = peak_megabytes("accelrt.safetensors", ours, path), peak_megabytes("safetensors.numpy", peers, path)
    return "       peak resident memory grows by {:.0f} MB, and by {:.0f} with the peer".format(*peaks)


def test_to_numpy(compare: Any, file: Path) -> None:
    write(file, 200, 2 << 20)
    contenders = {"accelrt": timed(lambda: safetensors.load(file)), "load_file": timed(lambda: peer.load_file(file))}
    result = compare("200 tensors of 2 MiB to NumPy, warm", contenders, "ms", 11)
    result.faster("accelrt", "load_file", 2)
    result.verdicts.append(memory_verdict("module.load(path)", "module.load_file(path)", file))


def test_small_tensors(compare: Any, file: Path) -> None:
    paths = {count: write(file.with_name(str(count)), count, 1000) for count in (20_000, 200_000)}
    contenders = {
        f"{who}, {count:,}": timed(lambda path=path, load=load: load(path))
        for who, load in (("accelrt", safetensors.load), ("load_file", peer.load_file))
        for count, path in paths.items()
    }
    result = compare("tensors of 1,000 bytes to NumPy, warm", contenders, "ms", 7)
    for count in paths:
        result.faster(f"accelrt, {count:,}", f"load_file, {count:,}", 1)
    result.within("accelrt, 200,000", "accelrt, 20,000", 12)


def test_a_million_tensors(compare: Any, file: Path) -> None:
    peer.save_file(dict.fromkeys(map(str, range(1_000_000)), np.ones(1, "uint8")), file)
    contenders = {
        "accelrt safe_open": timed(lambda: safetensors.safe_open(file, "np").keys()),
        "accelrt inspect": timed(lambda: safetensors.inspect(file)),
        "safe_open": timed(lambda: package.safe_open(file, "np").keys()),
    }
    assert sorted(safetensors.inspect(file)) == package.safe_open(file, "np").keys()
    result = compare("the header of a million tensors", contenders, "ms", 3)
    result.faster("accelrt safe_open", "safe_open", 1)
    result.faster("accelrt inspect", "safe_open", 1)
    result.verdicts.append(memory_verdict("module.inspect(path)", "module.safe_open(path, 'np').keys()", file))
