"""The one table of the vendors' libraries. The build reads it too, so it imports nothing."""


class Entry:
    """A library's facts. Its declarations are in include/abi/<name>.h, and its package is accelrt.<package>."""

    def __init__(
        self,
        *,
        package: str,
        sonames: tuple[str, ...],
        install: str,
        headers: tuple[str, ...],
        status_type: str,
        error: str,
        version: str,
        runtime_version: str = "",
        toolkit_name: str = "",
        folders: tuple[str, ...] = ("/usr/local/cuda*/targets/*-linux/lib",),
        needs: tuple[str, ...] = (),
        computes: bool = False,
        warms_up: bool = False,
        simulated_soname: str = "",
        simulated_with: str = "",
    ) -> None:
        self.package = package
        self.sonames = sonames
        self.install = install  # what to install where it is missing
        self.headers = headers  # the vendor's, which the tests compare with ours
        self.status_type = status_type  # the enum that names its codes
        self.error = error  # the class in accelrt.errors
        self.version = version  # the function that gives it
        self.runtime_version = runtime_version  # the one that gives the CUDA runtime that it was built with
        self.toolkit_name = toolkit_name  # cuda-pathfinder's name for it, if the CUDA toolkit has it
        self.folders = folders  # searched last
        self.needs = needs  # large dependencies that ship in the same folder
        self.computes = computes  # the driver-only policy forbids it
        self.warms_up = warms_up  # its package has a module `_first_use`, for cuda.warm_up
        # A simulated library with the vendor's SONAME is what other clients then find. Those that compute must not
        # have it: torch links to far more of the real ones than is simulated.
        self.simulated_soname = simulated_soname
        self.simulated_with = simulated_with  # whoever asks for that simulated library gets this one too


LIBRARIES = {
    "cuda": Entry(
        package="cuda",
        sonames=("libcuda.so.1",),
        install="the NVIDIA driver",
        headers=("cuda.h", "cudaTypedefs.h"),
        status_type="CUresult",
        error="CudaError",
        version="cuDriverGetVersion",
        folders=(),
        simulated_soname="libcuda.so.1",
    ),
    "cufile": Entry(
        package="cufile",
        sonames=("libcufile.so.0",),
        install="nvidia-cufile (CUDA 13) or nvidia-cufile-cu12",
        headers=("stdbool.h", "cufile.h"),
        status_type="CUfileOpError",
        error="CufileError",
        version="cuFileGetVersion",
        toolkit_name="cufile",
        simulated_soname="libcufile.so.0",
    ),
    "cublas": Entry(
        package="cublas",
        sonames=("libcublas.so.13", "libcublas.so.12"),
        install="nvidia-cublas (CUDA 13) or nvidia-cublas-cu12",
        headers=("cuda.h", "cublas_v2.h"),
        status_type="cublasStatus_t",
        error="CublasError",
        version="cublasGetVersion_v2",
        runtime_version="cublasGetCudartVersion",
        toolkit_name="cublas",
        needs=("libcublasLt.so.*",),
        computes=True,
        warms_up=True,
        simulated_soname="libaccelrt_sim_cublas.so",
    ),
    "cublaslt": Entry(
        package="cublaslt",
        sonames=("libcublasLt.so.13", "libcublasLt.so.12"),
        install="nvidia-cublas (CUDA 13) or nvidia-cublas-cu12",
        headers=("cuda.h", "cublasLt.h"),
        status_type="cublasStatus_t",
        error="CublasError",
        version="cublasLtGetVersion",
        runtime_version="cublasLtGetCudartVersion",
        toolkit_name="cublasLt",
        computes=True,
        simulated_soname="libaccelrt_sim_cublaslt.so",
        simulated_with="cublas",
    ),
    "cudnn": Entry(
        package="cudnn",
        sonames=("libcudnn.so.9",),
        install="nvidia-cudnn-cu13 or nvidia-cudnn-cu12",
        headers=("cuda.h", "cudnn.h"),
        status_type="cudnnStatus_t",
        error="CudnnError",
        version="cudnnGetVersion",
        runtime_version="cudnnGetCudartVersion",
        toolkit_name="cudnn",
        computes=True,
        warms_up=True,
        simulated_soname="libaccelrt_sim_cudnn.so",
    ),
    "nvrtc": Entry(
        package="nvrtc",
        sonames=("libnvrtc.so.13", "libnvrtc.so.12"),
        install="nvidia-cuda-nvrtc (CUDA 13) or nvidia-cuda-nvrtc-cu12",
        headers=("nvrtc.h",),
        status_type="nvrtcResult",
        error="NvrtcError",
        version="nvrtcVersion",
        toolkit_name="nvrtc",
        computes=True,
    ),
    "nrt": Entry(
        package="neuron",
        sonames=("libnrt.so.1", "libnrt.so"),
        install="aws-neuronx-runtime-lib",
        headers=("nrt/nrt.h", "nrt/nrt_experimental.h", "nrt/nrt_profile.h", "nrt/nrt_version.h"),
        status_type="NRT_STATUS",
        error="NeuronError",
        version="nrt_get_version",
        folders=("/opt/aws/neuron/lib",),
        simulated_soname="libnrt.so.1",
    ),
}
