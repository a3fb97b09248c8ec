"""Read a file into a torch tensor, in order with the work on torch's current stream."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from accelrt import cufile


def run(folder: Path) -> None:
    on_gpu = torch.cuda.is_available()
    print("Running on the GPU." if on_gpu else "torch has no GPU here, so its tensors are in host memory.")
    values = torch.arange(1024, dtype=torch.float32)
    values.numpy().tofile(folder / "values.bin")

    with (
        torch.cuda.stream(torch.cuda.Stream()) if on_gpu else nullcontext(),
        cufile.File(folder / "values.bin", "r+") as file,
    ):
        tensor = torch.ones(1024, device="cuda" if on_gpu else "cpu")
        total = tensor.sum()  # enqueued, and perhaps not yet run
        file.read(tensor, 0)  # waits for torch's current stream, so the sum still sees the ones
        tensor *= 2
        file.write(tensor, 0)  # waits again, so the doubled values are written
        assert total.item() == 1024
        assert torch.equal(torch.from_file(str(folder / "values.bin"), size=1024), 2 * values)
    print("The sum saw the old values, and the file has the new ones.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        run(Path(scratch))
