"""Read a file into a torch tensor, in order with the work on torch's current stream."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from hardware import gpu_or_simulator

import accelrt
from accelrt import cufile


def run(folder: Path) -> None:
    import torch

    on_gpu = torch.cuda.is_available()
    values, seen = torch.arange(1024.0), torch.zeros(1024, pin_memory=on_gpu)
    doubled = torch.empty(1024, pin_memory=on_gpu).copy_(2 * values)
    values.numpy().tofile(folder / "values.bin")

    # torch's work here is copies, since its kernels do not run on the simulator. Kernels are ordered in the same way.
    with (
        torch.cuda.stream(torch.cuda.Stream()) if on_gpu else nullcontext(),
        cufile.File(folder / "values.bin", "r+") as file,
    ):
        tensor = torch.ones(1024).to("cuda" if on_gpu else "cpu")
        seen.copy_(tensor, non_blocking=True)  # enqueued, and perhaps not yet run
        file.read(tensor, 0)  # waits for torch's current stream, so that copy still sees the ones
        assert seen.sum() == 1024 and torch.equal(tensor.cpu(), values)
        tensor.copy_(doubled, non_blocking=True)
        file.write(tensor, 0)  # waits again, so the doubled values are written
        assert torch.equal(torch.from_file(str(folder / "values.bin"), size=1024), doubled)
    print(f"On {tensor.device}, torch's copy saw the old values, and the file has the new ones.")


if __name__ == "__main__":
    try:
        gpu_or_simulator(torch=True)
    except accelrt.Error as error:
        print(f"The tensors will be in host memory, since {error}.")
    with TemporaryDirectory() as scratch:
        run(Path(scratch))
