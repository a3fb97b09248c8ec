"""Find the toolkit's headers, such as cuda_fp16.h and CUB. NVRTC has no include folder of its own."""

from functools import cache
from pathlib import Path

# Relative to the folder above NVRTC's, so that they are of its CUDA: the layouts of wheels, conda and the toolkit.
_BESIDE_NVRTC = ("include", "include/cccl", "targets/*/include", "targets/*/include/cccl")
_BESIDE_ITS_WHEEL = ("cuda_runtime", "cuda_nvcc", "cuda_cccl")  # CUDA 12 has a folder for each
# A file of each part, by cuda-pathfinder's name for that part.
_MARKS = {"cudart": "cuda_fp16.h", "nvcc": "crt/host_defines.h", "cccl": "cuda/std/cstdint"}

ADVICE = (
    "If that is one of the toolkit's headers, install accelrt[cu13] or accelrt[cu12], which bring them; "
    "otherwise pass its folder in include_dirs."
)


@cache
def toolkit_folders(library: str) -> tuple[str, ...]:
    root = Path(library).parent.parent
    nearby = [folder for pattern in _BESIDE_NVRTC for folder in sorted(root.glob(pattern))]
    nearby += [root.parent / wheel / "include" for wheel in _BESIDE_ITS_WHEEL]
    found = [next((str(folder) for folder in nearby if (folder / mark).exists()), None) for mark in _MARKS.values()]
    if not any(found):
        from cuda.pathfinder import find_nvidia_header_directory

        found = [find_nvidia_header_directory(part) for part in _MARKS]
    return tuple(dict.fromkeys(filter(None, found)))
