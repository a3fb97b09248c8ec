"""Offload scattered blocks of a paged KV cache to a file, and reload them into other pages, from asyncio."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hardware import gpu_or_simulator

from accelrt import cuda, cufile

PAGES = 32
BLOCK = (2, 16, 4, 64)  # keys and values, tokens, heads, head size


async def offload_and_reload(path: Path) -> None:
    random = np.random.default_rng(0)
    contents = random.standard_normal((PAGES, *BLOCK)).astype("float16")
    evicted, vacant = random.permutation(PAGES)[:12].reshape(2, 6)
    cache = cuda.to_device(contents)
    size = cache[0].nbytes

    with cufile.File(path, "w+", device=0) as file, cufile.register(cache):
        offload = file.submit_write_many([(cache[page], slot * size) for slot, page in enumerate(evicted)])
        await asyncio.wrap_future(offload)  # the loop serves other requests meanwhile
        for page in evicted:
            cache[page].fill(0)  # another sequence takes the page
        reload = file.submit_read_many([(cache[page], slot * size) for slot, page in enumerate(vacant)])
        counts = await asyncio.wrap_future(reload)

    np.testing.assert_array_equal(cache.numpy()[vacant], contents[evicted])
    print(f"{len(counts)} blocks of {size} bytes came back intact.")


def run(folder: Path) -> None:
    asyncio.run(offload_and_reload(folder / "cache.bin"))


if __name__ == "__main__":
    gpu_or_simulator()
    with TemporaryDirectory() as scratch:
        run(Path(scratch))
