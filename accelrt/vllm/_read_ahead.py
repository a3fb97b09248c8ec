"""Read ahead of a model that takes its weights from vLLM's own iterator.

That yields views of mapped files, which cost nothing until they are used. So it can run ahead of the model.
"""

import resource
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby

import torch

from accelrt import safetensors
from accelrt.safetensors._memory import page_in, prefer_huge_pages

_THREADS = 4
_PIECE_BYTES = 32 << 20  # the kernel's own read-ahead needs a long run to reach its full size

Weights = Iterator[tuple[str, torch.Tensor]]


def _is_on_disk(tensor: torch.Tensor) -> bool:
    """Judged by one page. mincore would call every page of another user's file cached."""
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
    page_in(tensor.data_ptr() + tensor.nbytes // 2, 1)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_majflt > before


def paged_in(weights: Weights, ahead_bytes: int) -> Weights:
    """The same views, while threads bring in the pages of those to come.

    A model may keep them, look for their file, or use only a part of one, so no copy would do for every model. Nothing
    waits for the threads, and they skip what the model has passed, such as the layers of other ranks.
    """
    pool = ThreadPoolExecutor(_THREADS, "accelrt-vllm")
    coming: deque[tuple[str, torch.Tensor, list[Future[None]]]] = deque()
    nbytes, is_cold = 0, False

    def take() -> Weights:
        nonlocal nbytes
        name, tensor, pieces = coming.popleft()
        nbytes -= tensor.nbytes
        yield name, tensor
        for piece in pieces:
            piece.cancel()

    try:
        for name, tensor in weights:
            while coming and nbytes + tensor.nbytes > ahead_bytes:
                yield from take()
            is_cold = is_cold or _is_on_disk(tensor)
            if size := min(tensor.nbytes, ahead_bytes) if is_cold else 0:
                # For huge pages the kernel reads more at once.
                prefer_huge_pages(tensor.reshape(-1).view(torch.uint8)[:size])
            starts = range(0, size, _PIECE_BYTES)
            pieces = [pool.submit(page_in, tensor.data_ptr() + at, min(size - at, _PIECE_BYTES)) for at in starts]
            coming.append((name, tensor, pieces))
            nbytes += tensor.nbytes
        while coming:
            yield from take()
    finally:
        pool.shutdown(cancel_futures=True)


def on_device(weights: Weights, files: list[str], prefix: str, ahead_bytes: int) -> Weights:
    """Copies of the views on the current GPU, read straight from their files."""
    files_of = defaultdict(list)
    for file in files:
        for name in safetensors.inspect(file):
            files_of[prefix + name].append(file)
    # Every rank reads every file, so they share one read of the disk through the page cache.
    has_peers = torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1
    for its_files, run in groupby(weights, lambda weight: files_of[weight[0]]):
        if len(its_files) == 1:
            keys = [name.removeprefix(prefix) for name, _ in run]
            read = safetensors.iterate(
                its_files, "cuda", "torch", ahead_bytes, keys=keys, cached=has_peers, order="keys"
            )
            yield from ((prefix + name, tensor) for name, tensor in read)
        else:  # only vLLM knows which of the files it has taken this name from
            yield from ((name, tensor.cuda()) for name, tensor in run)
