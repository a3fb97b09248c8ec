"""`accelrt bench copy`. No test depends on how long anything takes."""

import json
import sys

import pytest
import support
from support import run

from accelrt import cuda
from accelrt.cli import main

QUICK = ["--sizes=64K", "--pages=none", "--memory=pinned", "--seconds=0.002"]
COPIES = "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyAsync"


def bench_copy(capsys, *arguments):
    assert main(["bench", "copy", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def refusal(capsys, *arguments):
    assert main(["bench", "copy", *QUICK, *map(str, arguments)]) == 1
    return capsys.readouterr().err


def test_every_direction_moves_the_right_bytes(capsys, answer):
    """With --hardware it runs on the GPUs, at a size that fills the link, and reports their bandwidth."""
    size, seconds = (64 << 20, 0.05) if support.on_hardware else (96 << 10, 0.002)
    report = bench_copy(capsys, f"--sizes=1001,{size}", f"--seconds={seconds}")
    ends = [
        (way, memory, None) for way in ("to-device", "from-device", "both-ways") for memory in ("pinned", "pageable")
    ]
    ends += [("within-device", None, None)]
    ends += [(way, None, 1) for way in ("to-peer", "from-peer", "peer-both-ways") if cuda.device_count() > 1]
    cases = [(*end, *shape) for end in ends for shape in ((None, 1001), (None, size), (32 << 10, size))]
    rows = report["results"]
    assert [(row["direction"], row["memory"], row["peer"], row["page"], row["size"]) for row in rows] == cases
    assert report["simulated"] != support.on_hardware and ("simulator" in report["device"]) == report["simulated"]
    for row in rows:
        assert row["bytes_per_second"] == pytest.approx(row["copies"] * row["size"] / row["seconds"], rel=0.01, abs=1)
    lines = [
        f"{row['direction']} {row['memory'] or ''} {'pages' if row['page'] else ''} {row['bytes_per_second'] / 1e9:.1f}"
        for row in rows
        if row["size"] == size
    ]
    answer("What does `accelrt bench copy` measure, in GB/s?", "; ".join(" ".join(line.split()) for line in lines))


@pytest.mark.parametrize("direction", ["to-device", "from-device", "both-ways", "within-device", "peer-both-ways"])
def test_the_copies_that_it_counts_reach_the_driver(capsys, simulator, direction):
    (row,) = bench_copy(capsys, *QUICK, "--directions", direction)["results"]
    # Each way fills its arrays on devices, makes one untimed copy, and reads back a target on a device.
    untimed = {"to-device": 3, "from-device": 2, "both-ways": 5, "within-device": 4, "peer-both-ways": 8}[direction]
    assert sum(simulator.calls.get(name, 0) for name in COPIES) == row["copies"] + untimed


def test_a_batch_has_whole_pages_that_are_not_merged(capsys, simulator):
    options = ["--directions=to-device", "--sizes=4K,13K", "--pages=4K"]
    *_, row = rows = bench_copy(capsys, *QUICK, *options)["results"]
    assert [(each["page"], each["size"]) for each in rows] == [(None, 4096), (None, 13 << 10), (4096, 12 << 10)]
    assert simulator.calls["cuMemcpyBatchAsync_v2"] == row["copies"] + 1


def test_a_page_that_never_arrives_is_found(capsys, monkeypatch):
    copy_many = cuda.copy_many_async
    monkeypatch.setattr(cuda, "copy_many_async", lambda pairs, stream: copy_many(pairs[1:], stream))
    assert "from GPU 0 to pinned memory gave the wrong bytes" in refusal(
        capsys, "--directions=from-device", "--pages=4K"
    )


@pytest.mark.simulator
def test_the_text_names_the_simulator_and_the_peer(capsys):
    assert main(["bench", "copy", *QUICK, "--directions=from-peer", "--device=1"]) == 0
    device, _, row, warning = capsys.readouterr().out.splitlines()
    assert "never a device's speed" in device and row.split()[:3] == ["from-peer", "GPU", "0"] and "peer" in warning


@pytest.mark.simulator
def test_with_one_gpu_the_peers_are_skipped(capsys, monkeypatch):
    monkeypatch.setattr(cuda, "device_count", lambda: 1)
    report = bench_copy(capsys, *QUICK, "--directions=to-device,to-peer")
    assert len(report["results"]) == 1 and report["skipped"] == {"to-peer": "there is no second GPU"}
    assert "no second GPU" in refusal(capsys, "--directions=to-peer")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--peers=0"], "--device itself"),
        (["--peers=99"], "the last GPU is"),
        (["--peers=1", "--directions=to-device"], "needs a direction"),
        (["--sizes=1G", "--pages=16"], "raise --pages"),
        (["--chart", __file__], "never overwrites"),
    ],
)
def test_what_cannot_be_measured_is_named(capsys, flags, cause):
    assert cause in refusal(capsys, *flags)


def test_with_no_gpu_it_says_so_and_does_not_simulate():
    done = run([sys.executable, "-m", "accelrt", "bench", "copy"], env={"ACCELRT_LIB_CUDA": "/nowhere"}, status=1)
    assert "there is no GPU" in done.stderr and "--simulator" in done.stderr


@pytest.mark.vendor
@pytest.mark.simulator
def test_the_chart_names_each_line_and_the_simulator(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    bench_copy(capsys, *QUICK, "--pages=4K", "--directions=to-device", "--chart", tmp_path / "copy.svg")
    chart = (tmp_path / "copy.svg").read_text()
    assert "to-device, pinned, pages of 4 KiB" in chart and "the simulator" in chart
