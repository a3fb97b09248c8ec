"""Train an FSDP2 model with AdamW on the CPU, save it in the background, and resume on any number of ranks.

torchrun --nproc-per-node 2 examples/train_resume.py CHECKPOINT 4    # steps 1 to 4
torchrun --nproc-per-node 3 examples/train_resume.py CHECKPOINT 8    # goes on to step 8, as if it had never stopped
"""

import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from accelrt import dcp

BATCH, FEATURES, SAVE_EVERY = 12, 20, 2


class Training:
    """DCP saves and loads any object that has these two methods."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(torch.nn.Linear(FEATURES, 50), torch.nn.GELU(), torch.nn.Linear(50, 7))
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in (self.model[0], self.model[2], self.model):
            fully_shard(module, mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01)
        self.step = 0

    def state_dict(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_state_dict(self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        self.step = state["step"]

    def advance(self) -> float:
        """The batch depends only on the step, and the ranks divide it."""
        self.step += 1
        batch = torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(self.step))
        inputs = batch.chunk(dist.get_world_size())[dist.get_rank()]
        loss = torch.nn.functional.mse_loss(self.model(inputs), inputs[:, :7].sin())
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        dist.all_reduce(total := loss.detach())
        return float(total / dist.get_world_size())


def main(folder: Path, last_step: int) -> None:
    dist.init_process_group("gloo")
    if BATCH % dist.get_world_size():
        sys.exit(f"the number of ranks must divide the batch of {BATCH}")
    training, saving = Training(), None
    if (folder / ".metadata").exists():
        checkpoint.load({"training": training}, storage_reader=dcp.Reader(folder))
    while training.step < last_step:
        loss = training.advance()
        if dist.get_rank() == 0:
            print(f"step {training.step}: loss {loss:.6f}")
        if training.step % SAVE_EVERY == 0 or training.step == last_step:
            if saving is not None:
                saving.result()  # which raises if the previous save failed
            saving = dcp.async_save({"training": training}, folder)
    if saving is not None:
        saving.result()
    dist.destroy_process_group()


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[2].isdigit():
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]))
