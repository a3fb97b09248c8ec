"""`accelrt bench io`. No test depends on how long anything takes."""

import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run
from support.queues import eventually

from accelrt.cli import main
from accelrt.cli._io_client import Client

QUICK = ["--size", "1M", "--blocks", "4K,256KiB", "--threads", "1,2", "--seconds", "0.01"]
ONE_CASE = ["--size=64K", "--blocks=4K", "--threads=1", "--seconds=0.01"]


def bench_io(capsys, *arguments):
    assert main(["bench", "io", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def refusal(capsys, *arguments):
    assert main(["bench", "io", *map(str, arguments)]) == 1
    return capsys.readouterr().err


def test_bench_io_covers_each_case_and_tidies_up(tmp_path, capsys, simulator):
    assert main(["bench", "io", str(tmp_path / "new"), *QUICK, "--write", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["results"]) == 4 * 2 * 2 * 2 and "simulator" in report["device"] and not list(tmp_path.iterdir())
    for row in report["results"]:
        assert row["bytes_per_second"] > 0 and row["cpu_seconds"] >= 0 and row["seconds"] >= 0.01
        latency = row["latency_us"]
        assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["p999"]
        assert row["read_share"] == (row["operation"] == "read") and row["verified_bytes"] == 0


def test_bench_io_keeps_a_queue_full_on_each_route(tmp_path, capsys, simulator, engine):
    report = bench_io(
        capsys, tmp_path, *QUICK, "--blocks=4K,128K", "--threads=2", "--depth=1,4", "--write", "--engine", engine
    )
    assert report["engine"]["name"] == engine and report["engine"]["reason"] and len(report["results"]) == 4 * 2 * 2 * 2
    for row in report["results"]:
        assert row["engine"] == {1: "blocking", 4: engine}[row["depth"]] and row["latency_samples"] >= 2
        assert row["cache"] == ("direct" if row["route"] == "host-direct" else "cached")
        assert row["requests_per_second"] == pytest.approx(row["bytes_per_second"] / row["block"], abs=1)


@pytest.mark.parametrize("cache", ["direct", "uncached"])
def test_bench_io_meets_the_disk_in_every_pass(tmp_path, capsys, cache):
    if "tmpfs" in run(["stat", "--file-system", "--format=%T", tmp_path]).stdout:
        pytest.skip("needs a temporary folder on a disk")
    options = ["--size=512K", "--blocks=64K,128K", "--threads=1", "--depth=1,8", "--seconds=0.05", "--routes=host"]
    report = bench_io(capsys, tmp_path, *options, f"--{cache}")
    assert report["warnings"] == [] and [row["cache"] for row in report["results"]] == [cache] * 4
    assert min(row["storage_ratio"] for row in report["results"]) >= 0.99


@pytest.mark.parametrize("extend", [os.ftruncate, lambda file, size: os.posix_fallocate(file, 0, size)])
def test_bench_io_warns_of_space_that_was_never_written(tmp_path, capsys, extend):
    with open(tmp_path / "hollow", "wb") as file:
        extend(file.fileno(), 1 << 20)
    arguments = [file.name, *QUICK, "--routes=host-direct"]
    warnings = bench_io(capsys, *arguments)["warnings"]
    assert "sparse" in warnings[0] and "direct reads by the host-direct route may not have met the disk" in warnings[-1]
    assert main(["bench", "io", *arguments]) == 0
    assert capsys.readouterr().out.splitlines()[-len(warnings) :] == [f"warning: {each}" for each in warnings]


@pytest.mark.skipif(not Path("/dev/shm").is_mount(), reason="needs a tmpfs")
def test_bench_io_warns_of_a_file_in_memory(capsys):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        first, second = bench_io(capsys, folder, *QUICK, "--routes=host", "--uncached")["warnings"]
    assert "on tmpfs" in first and second.startswith("uncached reads")


def test_bench_io_refuses_an_engine_that_it_would_not_use(tmp_path, capsys):
    assert main(["bench", "io", str(tmp_path), "--engine=threads"]) == 1 and "--depth" in capsys.readouterr().err


def test_bench_io_never_overwrites(path, data, tmp_path, capsys):
    (tmp_path / "old.png").write_text("mine")
    assert main(["bench", "io", str(path), *QUICK, "--routes=host", "--mix=1", "--verify"]) == 0
    for more in (["--write"], ["--mix=99%"], ["--mix=0"], ["--chart", str(tmp_path / "old.png")]):
        assert main(["bench", "io", str(path), *QUICK, *more]) == 1
    assert capsys.readouterr().err.count("never overwrites") == 4
    assert "pass a folder" in refusal(capsys, path, "--files=2")
    assert path.read_bytes() == data.tobytes() and (tmp_path / "old.png").read_text() == "mine"


@pytest.mark.vendor
def test_bench_io_shows_progress_and_draws(tmp_path):
    pytest.importorskip("matplotlib")
    (folder := tmp_path / r"$\nonsense$").mkdir()
    terminal, its_end = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "accelrt",
        "bench",
        "io",
        folder,
        *QUICK,
        "--routes",
        "host",
        "--chart",
        tmp_path / "io.svg",
    ]
    subprocess.run(command, stderr=its_end, stdout=subprocess.DEVNULL, cwd=ROOT, check=True)
    assert b"[" + b"#" * 30 + b"] 4/4" in os.read(terminal, 10_000) and "nonsense$" in (tmp_path / "io.svg").read_text()
    os.close(terminal), os.close(its_end)


@pytest.mark.parametrize(("flags", "registrations"), [([], 2), (["--no-register"], 0)])
def test_cufile_gets_registered_buffers(tmp_path, capsys, simulator, flags, registrations):
    report = bench_io(capsys, tmp_path, *ONE_CASE, "--threads=2", "--routes=device-posix,device-cufile", *flags)
    assert simulator.calls.get("cuFileBufRegister", 0) == simulator.calls.get("cuFileBufDeregister", 0) == registrations
    assert [row["registered"] for row in report["results"]] == [False, not flags] and report["simulated"]


def test_a_refused_registration_names_the_way_round_it(tmp_path, capsys, simulator):
    simulator.fail("cuFileBufRegister", 5036)
    report = bench_io(capsys, tmp_path, *ONE_CASE, "--routes=host,device-cufile")
    assert "--no-register" in report["skipped"]["device-cufile"] and len(report["results"]) == 1
    assert "needs the device-cufile route" in refusal(capsys, tmp_path, "--routes=host", "--no-register")


@pytest.mark.parametrize(
    ("routes", "measured"),
    [("host,host-direct", ["host"]), ("host-direct", ["host-direct"]), ("host,host", ["host"])],
)
def test_no_route_is_measured_twice(tmp_path, capsys, routes, measured):
    report = bench_io(capsys, tmp_path, *ONE_CASE, "--direct", "--routes", routes)
    assert [row["route"] for row in report["results"]] == measured


@pytest.mark.parametrize("depth", [1, 32])
def test_every_request_is_timed(tmp_path, capsys, simulator, depth):
    (row,) = bench_io(capsys, tmp_path, *ONE_CASE, "--routes=device-cufile", f"--depth={depth}")["results"]
    before_the_clock_starts = simulator.calls["cuFileRead"] - row["latency_samples"]
    assert row["latency_samples"] == pytest.approx(
        row["requests_per_second"] * row["seconds"], rel=0.01, abs=row["seconds"]
    )
    assert 0 < before_the_clock_starts <= depth + 64 + 1  # one for each buffer, and one that finds the route


def test_latency_is_that_of_the_request(tmp_path, capsys, simulator):
    simulator.delay("cuFileRead", 0.005)
    (row,) = bench_io(capsys, tmp_path, *ONE_CASE, "--routes=device-cufile")["results"]
    assert 4950 <= row["latency_us"]["p50"] <= row["latency_us"]["p999"] <= 1.01e6 * row["seconds"]


@pytest.mark.parametrize("pattern", ["sequential", "random"])
def test_mixed_requests_over_several_files_are_verified_on_each_route(tmp_path, capsys, engine, pattern):
    (tmp_path / "0.bin").write_text("mine")
    options = ["--size=40K", "--files=3", "--blocks=8K", "--threads=2", "--depth=1,3", "--seconds=0.005", "--mix=0.5"]
    report = bench_io(capsys, tmp_path, *options, "--verify", "--pattern", pattern, "--engine", engine)
    assert (report["files"], report["size"], report["pattern"], report["mix"]) == (3, 40 << 10, pattern, 0.5)
    assert len(report["results"]) == 2 * (4 - len(report["skipped"]))
    for row in report["results"]:
        assert row["operation"] == "mixed" and 4 * 8192 <= row["verified_bytes"] <= 3 * (40 << 10)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("0.bin", "mine")]


@pytest.mark.parametrize(("text", "share"), [("0.7", 0.7), ("70%", 0.7), ("70", 0.7), ("1%", 0.01), ("0", 0)])
def test_a_share_is_a_fraction_or_a_percentage(tmp_path, capsys, text, share):
    report = bench_io(capsys, tmp_path, *ONE_CASE, "--routes=host", "--mix", text)
    (row,) = report["results"]
    assert report["mix"] == share and row["operation"] == ("mixed" if share else "write")
    assert row["read_share"] == pytest.approx(share, abs=0.01 + 5 / row["latency_samples"])


def test_more_threads_than_blocks_and_a_block_of_several_pieces(tmp_path, capsys):
    options = ["--size=2500K", "--blocks=1250K", "--threads=3", "--depth=2", "--seconds=0.001", "--mix=0", "--verify"]
    (row,) = bench_io(capsys, tmp_path, *options, "--routes=host")["results"]
    assert row["verified_bytes"] == 2500 << 10 and row["latency_samples"] >= 3


class OnBadDisk:
    """A client after each of whose runs one bit of the file changes, in the last block that it went to."""

    def __init__(self, *arguments):
        self.client = Client(*arguments)
        self.request, self.stop = self.client.request, self.client.stop

    def run(self, tally, first, count, deadline):
        made = self.client.run(tally, first, count, deadline)
        file, offset, _ = self.request(first + made - 1)
        np.memmap(file.path, "uint8", "r+")[offset + 4095] ^= 1
        return made


@pytest.mark.parametrize("route", ["host", "device-posix"])
@pytest.mark.parametrize(("mix", "complaint"), [(1, "a read did not give"), (0, "does not hold what was written")])
def test_verify_finds_one_wrong_bit(tmp_path, capsys, monkeypatch, route, mix, complaint):
    monkeypatch.setattr("accelrt.cli._io_load.Client", OnBadDisk)
    said = refusal(capsys, tmp_path, *ONE_CASE, "--routes", route, "--depth=2", "--verify", f"--mix={mix}")
    assert complaint in said and "at offset" in said and f"{route} route" in said and not list(tmp_path.iterdir())


@pytest.mark.parametrize("depth", [1, 4])
def test_a_failed_request_ends_the_command(tmp_path, capsys, simulator, depth):
    simulator.fail("cuFileRead", -5030, after=200)
    options = ["--routes=device-cufile", "--threads=2", f"--depth={depth}", "--seconds=86400"]
    assert "cuFileRead" in refusal(capsys, tmp_path, *ONE_CASE, *options) and not list(tmp_path.iterdir())


def test_ctrl_c_ends_it_and_removes_the_scratch_files(tmp_path, simulator):
    def press():
        while simulator.calls.get("cuFileWrite", 0) < 200:  # by when the clock has started
            if ended.wait(0.005):
                return
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    ended, presser = threading.Event(), threading.Thread(target=press)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    presser.start()
    try:
        options = ["--routes=device-cufile", "--depth=4", "--mix=0", "--files=2", "--seconds=86400"]
        status = main(["bench", "io", str(tmp_path), *ONE_CASE, *options])
    finally:
        ended.set()
        presser.join()
        signal.signal(signal.SIGINT, previous)
    assert status == 130 and not list(tmp_path.iterdir())


def test_scratch_files_that_cannot_fit_are_not_begun(tmp_path, capsys):
    assert "lower --size or --files" in refusal(capsys, tmp_path, "--size=1000T", "--files=4000", "--routes=host")
    assert not list(tmp_path.iterdir())


def test_what_is_not_measured_as_asked_is_named(tmp_path, capsys):
    options = ["--blocks=512,1M", "--routes=host", "--direct", "--mix=0"]
    report = bench_io(capsys, tmp_path / "mistyped.bin", *ONE_CASE, *options)
    assert report["scratch"] and [row["block"] for row in report["results"]] == [512]
    assert "1 MiB are left out" in str(report["warnings"]) and "512 bytes is no multiple" in str(report["warnings"])
    assert "--size has 65536 bytes" in refusal(capsys, tmp_path, *ONE_CASE, "--blocks=1M", "--routes=all")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_being_told_to_end_removes_many_scratch_files(tmp_path, ending):
    command = [sys.executable, "-m", "accelrt", "bench", "io", tmp_path, *ONE_CASE, "--routes=host-direct"]
    shell = ["env", "--default-signal", "sh", "-c", 'ulimit -Sn 64; exec "$@" --files=100 --seconds=86400', "sh"]
    with subprocess.Popen([*shell, *command], cwd=ROOT) as child:
        try:
            eventually(lambda: child.poll() is not None or len(os.listdir(f"/proc/{child.pid}/fd")) > 200)
        finally:
            child.send_signal(ending)
    assert child.returncode == 128 + ending and not list(tmp_path.iterdir())
