"""accelrt.dcp under torchrun, with gloo. This file is also the ranks' program."""

import errno
import os
import re
import resource
import signal
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from support import ROOT, run, torchrun

pytestmark = pytest.mark.torch
ROWS, COLUMNS = 1200, 1536


def test_training_resumes_on_other_world_sizes(torch, tmp_path):
    def losses(ranks, folder, last_step):
        output = torchrun(ranks, ROOT / "examples/train_resume.py", tmp_path / folder, last_step).stdout
        return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (\S+)", output)}

    expected, found = losses(2, "never stopped", 9), losses(2, "stopped", 3)
    found |= (on_one := losses(1, "stopped", 6)) | (on_three := losses(3, "stopped", 9))
    assert list(on_one) == [4, 5, 6] and list(on_three) == [7, 8, 9]
    assert found == pytest.approx(expected, abs=3e-6) and len(os.listdir(tmp_path / "stopped")) == 4


def sharded(value, dim):
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    whole = torch.arange(ROWS * COLUMNS, dtype=torch.int32).reshape(ROWS, COLUMNS) + value
    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    tensors = {"large": whole, "fewer rows than ranks": whole[:1].clone()}
    state = {name: distribute_tensor(x, mesh, [Shard(dim)], src_data_rank=None) for name, x in tensors.items()}
    return state | {"replicated": whole[0].clone(), "step": value}


def assert_holds(folder, value, dim=0):
    import torch
    from torch.distributed import checkpoint

    from accelrt import dcp

    for reader in (checkpoint.FileSystemReader, dcp.Reader):
        checkpoint.load(found := sharded(-1, dim), storage_reader=reader(folder))
        expected = sharded(value, dim)
        assert found.pop("step") == value and torch.equal(found.pop("replicated"), expected["replicated"])
        assert all(torch.equal(tensor.to_local(), expected[name].to_local()) for name, tensor in found.items())


def failures(folder):
    import torch
    import torch.distributed as dist
    from torch.distributed import checkpoint

    from accelrt import dcp

    class Unpicklable(Exception):
        pass

    class Failing:
        def state_dict(self):
            if dist.get_rank() == 1:
                raise Unpicklable("no state today")
            return {}

        load_state_dict = state_dict

    checkpoint.save(sharded(1, 0), checkpoint_id=folder)
    names = set(os.listdir(folder))
    saves = [
        lambda state, path: checkpoint.save(state, storage_writer=dcp.Writer(path)),
        lambda state, path: dcp.async_save(state, path).result(),
    ]
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    for save in saves:
        for full_rank in range(2):
            limit = 1 << 20 if dist.get_rank() == full_rank else resource.RLIM_INFINITY
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            with pytest.raises(checkpoint.CheckpointException, match=f"Rank {full_rank} could not write") as raised:
                save(sharded(2, 0), folder)
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            assert raised.value.failures[0][0].errno == errno.EFBIG and set(os.listdir(folder)) == names
            dist.barrier()
        with pytest.raises(checkpoint.CheckpointException, match="one shared folder"):
            save(sharded(2, 0), folder.with_name("elsewhere") if dist.get_rank() else folder)
    assert "no state today" in str(dcp.async_save({"failing": Failing()}, folder).exception())
    assert_holds(folder, 1)

    for value in range(3, 6):  # beside training's collectives
        saving = dcp.async_save(sharded(value, 0), folder)
        for _ in range(50):
            dist.all_reduce(total := torch.ones(1))
            assert total == 2
    assert_holds(folder, 5, dim=1)
    assert saving.done() and len(os.listdir(folder)) == 3

    apart = folder.with_name("apart")
    checkpoint.save({"rank": dist.get_rank()}, storage_writer=dcp.Writer(apart), use_collectives=False)
    checkpoint.load(found := {"rank": -1}, storage_reader=dcp.Reader(apart))
    assert found["rank"] == dist.get_rank()

    hasty = dist.new_group(timeout=timedelta(seconds=15))
    dcp.async_save({"step": 1}, apart, process_group=hasty).result()
    if dist.get_rank() == 0:  # the other is stuck in the barrier
        assert "Timed out" in str(dcp.async_save({"step": 2}, apart, process_group=hasty).exception())
    dist.barrier()

    alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]
    dcp.async_save({"rank": dist.get_rank()}, own := folder.with_name(str(dist.get_rank())), process_group=alone)
    checkpoint.load(found := {"rank": -1}, storage_reader=dcp.Reader(own), process_group=alone)
    assert found["rank"] == dist.get_rank()
    dcp.async_save(sharded(6, 0), folder)  # and the program ends without waiting


def only_its_own_bytes(folder):
    from torch.distributed import checkpoint

    from accelrt import cufile, dcp

    for dim in (0, 1):
        state, before = sharded(-1, dim), cufile.default_queue().stats()["bytes_read"]
        checkpoint.load(state, storage_reader=dcp.Reader(folder))
        own = state["large"].to_local().nbytes
        assert own <= cufile.default_queue().stats()["bytes_read"] - before <= own + 30_000
        assert_holds(folder, 6, dim)


def test_failures_reach_every_rank_and_ranks_read_only_their_own_bytes(torch, tmp_path):
    torchrun(2, __file__, "failures", tmp_path / "saved")
    torchrun(3, __file__, "only_its_own_bytes", tmp_path / "saved")


def killed_rank(folder, victim):
    """The victim dies once its own file is in place. There is no torchrun, which would end the other rank."""
    import torch.distributed as dist

    from accelrt import dcp

    dcp.async_save(sharded(1, 0), folder).result()
    write = dcp.Writer._write
    if dist.get_rank() == int(victim):
        dcp.Writer._write = lambda *arguments: write(*arguments) and os.kill(os.getpid(), signal.SIGKILL)
    print("failed" if dcp.async_save(sharded(2, 0), folder).exception() else "saved")


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_fails_the_others_future_and_leaves_the_old_checkpoint(save, load, tmp_path, victim):
    from concurrent.futures import ThreadPoolExecutor

    def start(rank):
        variables = {"RANK": rank, "WORLD_SIZE": 2, "STORE": f"file://{tmp_path}/store", "GLOO_SOCKET_IFNAME": "lo"}
        return run([sys.executable, __file__, "killed_rank", tmp_path / "saved", victim], env=variables, status=None)

    with ThreadPoolExecutor() as pool:
        ranks = list(pool.map(start, range(2)))
    assert ranks[victim].returncode == -signal.SIGKILL and ranks[1 - victim].stdout == "failed\n"
    assert load({"step": 0}, tmp_path / "saved")["step"] == 1 and len(os.listdir(tmp_path / "saved")) > 3
    save({"step": 3}, tmp_path / "saved")
    assert len(os.listdir(tmp_path / "saved")) == 2


if __name__ == "__main__":
    import torch.distributed

    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    torch.distributed.init_process_group("gloo", os.environ.get("STORE"), **place)
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
    torch.distributed.destroy_process_group()
