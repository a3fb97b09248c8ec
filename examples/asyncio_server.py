"""An asyncio server that scores a record of a file for each request, and never blocks its loop."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from hardware import gpu_or_simulator

import accelrt
from accelrt import cublas, cuda, cufile

RECORDS, WIDTH = 16, 256


class Scorer:
    def __init__(self, file: cufile.File, weights: cuda.Array) -> None:
        self.file, self.weights = file, weights
        self.blas = cublas.Blas(cuda.Stream())
        self.idle: asyncio.Queue[tuple[cuda.Array, cuda.Array]] = asyncio.Queue()
        for _ in range(2):  # allocation is slow, so requests take turns with these
            self.idle.put_nowait((cuda.empty((1, WIDTH)), cuda.empty((1, 1))))

    async def score(self, record: int) -> float:
        x, out = await self.idle.get()
        try:
            if await asyncio.wrap_future(self.file.submit_read(x, record * x.nbytes)) < x.nbytes:
                raise ValueError(f"there is no record {record}")
            self.blas.gemm(x, self.weights, out)  # this only enqueues
            return float((await asyncio.to_thread(out.numpy)).item())
        finally:
            self.idle.put_nowait((x, out))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            answer = str(await self.score(int(await reader.readline())))
        except (accelrt.Error, OSError, OverflowError, ValueError) as error:
            answer = f"error: {error}"
        writer.write(answer.encode())
        writer.close()


async def ask(address: Path, record: int) -> str:
    reader, writer = await asyncio.open_unix_connection(address)
    writer.write(b"%d\n" % record)
    answer = await reader.read()
    writer.close()
    return answer.decode()


async def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    records = random.standard_normal((RECORDS, WIDTH), "float32")
    weights = random.standard_normal((WIDTH, 1), "float32")
    records.tofile(folder / "records.bin")
    with cufile.File(folder / "records.bin", device=0) as file:
        async with await asyncio.start_unix_server(Scorer(file, cuda.to_device(weights)).serve, folder / "socket"):
            *scores, refusal = await asyncio.gather(*(ask(folder / "socket", record) for record in range(RECORDS + 1)))
    np.testing.assert_allclose(np.array(scores, "float32"), (records @ weights).ravel(), atol=1e-3)
    print(f"{len(scores)} answers match NumPy, and one was {refusal!r}.")


if __name__ == "__main__":
    gpu_or_simulator()
    with TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
