"""The native loop of `accelrt bench io`: which requests it makes, and how many at once."""

import os
from contextlib import ExitStack

import numpy as np
import pytest

from accelrt import cufile
from accelrt.cli._io_client import Client, Tally

NEVER = 2**63 - 1
BLOCK = 64


@pytest.fixture
def files(tmp_path):
    """Three of 50 blocks. Each block is filled with its own number."""
    with ExitStack() as stack:
        for index, content in enumerate(np.arange(150, dtype="uint8").repeat(BLOCK).reshape(3, -1)):
            content.tofile(tmp_path / str(index))
        yield [stack.enter_context(cufile.File(tmp_path / str(index), "r+")) for index in range(3)]


@pytest.mark.parametrize("share", [range(150), range(40, 104), range(7, 8), range(3, 68)], ids=str)
@pytest.mark.parametrize("random", [False, True])
def test_a_pass_reads_each_block_of_the_share_once(files, queue, share, random):
    buffers, tally = np.full((len(share), BLOCK), 255, "uint8"), Tally()
    client = Client(files, 50, share, buffers, queue, 1, random, 1)
    assert client.run(tally, 0, len(share), NEVER) == tally.requests == sum(tally.latencies().values()) == len(share)
    order = buffers[:, -1].tolist()
    assert sorted(order) == list(share) and [client.request(number) for number in range(len(share))] == [
        (files[block // 50], block % 50 * BLOCK, False) for block in order
    ]
    neighbours = np.count_nonzero(np.diff(order) == 1)
    assert neighbours <= len(share) // 8 if random else neighbours == len(share) - 1


@pytest.mark.threads
@pytest.mark.parametrize("spares", [0, 16])
def test_the_mix_is_kept_and_spares_do_not_deepen_the_queue(files, engine, spares):
    tally = Tally()
    with cufile.Queue(4, engine) as queue:
        client = Client(files, 50, range(150), np.zeros((4 + spares, BLOCK), "uint8"), queue, 4, True, 0.7)
        assert client.run(tally, 5, 300, NEVER) == 300
        stats = queue.stats()
    assert tally.writes == pytest.approx(90, abs=3) and min(tally.latencies()) >= 0 and stats["most_in_flight"] <= 4
    assert (stats["bytes_written"], stats["completed"]) == (tally.writes * BLOCK, 300)


def test_a_late_run_makes_one_request_and_a_stopped_one_none(files):
    client = Client(files, 50, range(150), np.zeros((1, BLOCK), "uint8"), None, 1, False, 1)
    assert client.run(Tally(), 0, 100, 1) == 1
    client.stop()
    assert client.run(Tally(), 0, 100, NEVER) == 0


@pytest.mark.parametrize("queued", [False, True])
def test_a_file_that_has_shrunk_is_named(files, queue, queued):
    client = Client(files, 50, range(150), np.zeros((2, BLOCK), "uint8"), queue if queued else None, 1, False, 1)
    os.truncate(files[1].path, 10 * BLOCK + 1)
    with pytest.raises(OSError, match="/1 became shorter"):
        client.run(Tally(), 0, 150, NEVER)
