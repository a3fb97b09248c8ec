"""Feed a torch DataLoader with shuffled windows of a file of tokens. Each spawned worker reads a batch in one call."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from accelrt import cufile

TOKENS, WINDOW, BATCH = 1 << 20, 256, 128


class TokenWindows(Dataset[torch.Tensor]):  # type: ignore[misc]
    """A window has one more token than the model sees, for the last label. So neighbours overlap in the file."""

    def __init__(self, file: cufile.File) -> None:
        self.file = file  # open for reading, so it can be pickled for each worker

    def __len__(self) -> int:
        return (self.file.size // np.dtype("int32").itemsize - 1) // WINDOW

    def __getitem__(self, number: int) -> torch.Tensor:
        return self.__getitems__([number])[0]

    def __getitems__(self, numbers: list[int]) -> torch.Tensor:
        """Where a dataset has this method, a DataLoader asks it for a whole batch."""
        batch = torch.empty((len(numbers), WINDOW + 1), dtype=torch.int32)
        self.file.read_rows(batch, np.array(numbers) * WINDOW * batch.itemsize)
        return batch


def run(folder: Path) -> None:
    np.arange(TOKENS + 1, dtype="int32").tofile(folder / "tokens.bin")
    with cufile.File(folder / "tokens.bin") as file:
        loader = DataLoader(
            TokenWindows(file),
            BATCH,
            shuffle=True,
            num_workers=2,
            collate_fn=torch.as_tensor,  # the batch is already one tensor
            multiprocessing_context="spawn",
        )
        windows = torch.cat(list(loader))

    in_order = windows[windows[:, 0].argsort()]
    assert torch.equal(in_order, torch.arange(TOKENS + 1, dtype=torch.int32).unfold(0, WINDOW + 1, WINDOW))
    print(f"{len(windows)} shuffled windows came intact from {loader.num_workers} workers.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        run(Path(scratch))
