"""Loading a cached safetensors file into host memory that the caller owns."""

import subprocess
import sys

import numpy as np
import pytest
from harness import timed

from accelrt import safetensors

peer = pytest.importorskip("safetensors.numpy")


def write(path, count, total):
    values = np.random.default_rng(0).random(total // count // 4, "float32")
    peer.save_file({f"layer.{index}.weight": values + index for index in range(count)}, path)
    return path


def peak_megabytes(module, function, path):
    code = f"""
import numpy, {module}
def peak(): return int(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])
before = peak()
tensors = {module}.{function}({str(path)!r})
print((peak() - before) * 1024 / 1e6)
"""
    return float(subprocess.check_output([sys.executable, "-c", code]))


def test_load(compare, tmp_path):
    path = write(tmp_path / "model.safetensors", 100, 400_000_000)
    ours, theirs = safetensors.load(path), peer.load_file(path)
    assert ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in theirs)
    del ours, theirs
    contenders = {
        "accelrt": timed(lambda: safetensors.load(path)),
        "safetensors.numpy": timed(lambda: peer.load_file(path)),
    }
    result = compare("a 400 MB safetensors file of 100 tensors", contenders, "ms", 11)
    result.faster("accelrt", "safetensors.numpy", 2)
    peaks = peak_megabytes("accelrt.safetensors", "load", path), peak_megabytes("safetensors.numpy", "load_file", path)
    result.verdicts.append("       peak resident memory grows by {:.0f} MB, and by {:.0f} with the peer".format(*peaks))
    path.unlink()


@pytest.mark.parametrize(("count", "total"), [(100, 400_000_000), (2000, 2_000_000)])
def test_ten_times_the_tensors(compare, tmp_path, count, total):
    paths = {
        f"{times * count} tensors": write(tmp_path / f"{times}", times * count, times * total) for times in (10, 1)
    }
    contenders = {
        f"{who}, {name}": timed(lambda path=path, load=load: load(path))
        for who, load in (("accelrt", safetensors.load), ("safetensors.numpy", peer.load_file))
        for name, path in paths.items()
    }
    result = compare(f"safetensors of {total // count} bytes each", contenders, "ms", 3)
    larger, usual, peer_larger, peer_usual = result.seconds.values()
    growth = f"{larger / usual:.1f}x as long, and {peer_larger / peer_usual:.1f}x with the peer"
    result.verdicts.append(f"       ten times the tensors take {growth}")
    for path in paths.values():
        path.unlink()
