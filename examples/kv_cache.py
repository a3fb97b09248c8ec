"""Offload the pages of a torch KV cache to one file for each block, and reload some by priority beside a bulk write."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hardware import gpu_or_simulator

from accelrt import cuda, cufile

LAYERS, PAGES = 4, 128
PAGE = (2, 16, 8, 64)  # keys and values, tokens, heads, head size


class BlockStore:
    """A block is one page of each layer of a pool, and its file is named by its key.

    `blocks` maps keys to pages. `after` is an event that follows the model's last use of those pages: the queue waits
    for it, and the caller does not. Once a call has ended, however it ends, the pages are the caller's again.
    """

    def __init__(self, queue: cufile.Queue, folder: Path, pool: Any) -> None:
        self.queue, self.folder = queue, folder
        whole = cuda.view(pool)  # taken once, so that no call has to ask torch
        self.layers = [whole[layer] for layer in range(len(whole))]
        self.block_bytes = whole[:, 0].nbytes

    async def offload(self, blocks: Mapping[str, int], after: object) -> None:
        """A file appears only when it is complete, so other processes may share the folder."""
        paths, pages = [self.folder / key for key in blocks], list(blocks.values())
        await _settled(self.queue.write_pages(paths, self.layers, pages, after=after))

    async def reload(self, blocks: Mapping[str, int], after: object) -> set[str]:
        """Returns the keys that are missing or cut short, which the model has to compute again."""
        paths, pages = [self.folder / key for key in blocks], list(blocks.values())
        future = self.queue.read_pages(paths, self.layers, pages, after=after, priority=1)  # a user is waiting
        try:
            results = await _settled(future)
        except OSError as error:
            results = error.results  # type: ignore[attr-defined]
        return {key for key, result in zip(blocks, results, strict=True) if result != self.block_bytes}


async def _settled(future: Any) -> Any:
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        await asyncio.to_thread(future.abort)  # or the transfer would go on in pages that have a new owner
        raise


async def serve(folder: Path) -> None:
    import torch

    pool = torch.empty((LAYERS, PAGES, *PAGE), dtype=torch.float16, device="cuda")
    computed = torch.randn(pool.shape, dtype=pool.dtype).pin_memory()
    model, free = torch.cuda.Stream(), torch.randperm(PAGES).tolist()

    def prefill(name: str, count: int) -> dict[str, int]:
        """Copies stand for the model, since torch's kernels do not run on the simulator."""
        blocks = {f"{name}-{index}": free.pop() for index in range(count)}
        with torch.cuda.stream(model):
            for page in blocks.values():
                for layer in range(LAYERS):
                    pool[layer, page].copy_(computed[layer, page], non_blocking=True)
        return blocks

    with cufile.Queue() as queue:
        store = BlockStore(queue, folder, pool)
        chat = prefill("chat", 8)
        await store.offload(chat, after=model.record_event())

        # The chat returns, to other pages, while a long document is on its way out.
        document = prefill("document", 100)
        resumed = {key: free.pop() for key in [*chat, "never-stored"]}
        ready = model.record_event()
        _, missing = await asyncio.gather(store.offload(document, ready), store.reload(resumed, ready))
        stats = queue.stats()

    assert missing == {"never-stored"}
    on_host = pool.cpu()
    for key, page in chat.items():
        assert torch.equal(on_host[:, resumed[key]], computed[:, page])
    for key, page in document.items():
        assert (folder / key).read_bytes() == computed[:, page].numpy().tobytes()
    print(
        f"{len(chat)} blocks came back intact, beside a write of {len(document)}; {stats['bytes_written']} bytes out."
    )


if __name__ == "__main__":
    gpu_or_simulator(torch=True)
    with TemporaryDirectory() as scratch:
        asyncio.run(serve(Path(scratch)))
