"""Ctrl-C ends each benchmark, also when the signal does not wake the main thread."""

import pytest
from support import run_python

from accelrt import testing

pytestmark = pytest.mark.simulator

# A signal that another thread takes is left pending, as is one that comes just before the main thread sleeps.
PROGRAM = """
import os, signal, threading, time
from accelrt.cli import main

def press():
    while simulator.calls.get({call!r}, 0) < 200:
        time.sleep(0.005)
    time.sleep(0.1)
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    time.sleep(60)
    os._exit(9)

simulator.delay({call!r}, 0.001)  # so that no limit of samples ends the run
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=press, daemon=True).start()
print(main(["bench", *{arguments!r}, "--seconds=86400"]))
"""


@pytest.mark.parametrize(
    ("command", "call"),
    [
        ("io . --size=64K --blocks=4K --threads=2 --routes=device-cufile", "cuFileRead"),
        ("copy --sizes=64K --pages=none --memory=pinned --directions=both-ways", "cuMemcpyHtoDAsync_v2"),
        ("neuron model.neff --simulator --threads=2", "nrt_execute"),
    ],
    ids=["io", "copy", "neuron"],
)
def test_a_pending_signal_ends_the_benchmark(tmp_path, monkeypatch, command, call):
    (tmp_path / "model.neff").write_bytes(testing.make_neff({"x": ((4,), "int8")}, {"y": ((4,), "int8")}))
    monkeypatch.chdir(tmp_path)
    assert run_python(PROGRAM.format(call=call, arguments=command.split())).stdout.split() == ["130"]
