"""Each worker takes its own device and its own share of a checkpoint. Scheduling is torchrun's business.

torchrun --nproc-per-node 2 examples/torchrun_workers.py CHECKPOINT
"""

import os
import sys

from hardware import gpu_or_simulator

from accelrt import cuda, safetensors


def share_of(checkpoint: str, rank: int, world_size: int) -> list[str]:
    """The largest tensor goes to the least loaded worker. Each works out the same division from the headers."""
    loads, keys = [0] * world_size, []
    for info in sorted(safetensors.inspect(checkpoint).values(), key=lambda info: (-info.nbytes, info.name)):
        worker = loads.index(min(loads))
        loads[worker] += info.nbytes
        if worker == rank:
            keys.append(info.name)
    return keys


def main(checkpoint: str) -> None:
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = int(os.environ.get("LOCAL_RANK", 0)) % cuda.device_count()
    tensors = safetensors.load(checkpoint, device, keys=share_of(checkpoint, rank, world_size))
    nbytes = sum(tensor.nbytes for tensor in tensors.values())
    sys.stdout.write(f"rank {rank} has {len(tensors)} tensors, {nbytes} bytes, on device {device}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    gpu_or_simulator()
    main(sys.argv[1])
