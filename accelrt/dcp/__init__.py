"""Storage for torch.distributed.checkpoint, in its own format. Importing this imports torch."""

from accelrt.dcp._background import async_save, release_buffers
from accelrt.dcp._reader import Reader
from accelrt.dcp._writer import Writer

__all__ = ["Reader", "Writer", "async_save", "release_buffers"]
