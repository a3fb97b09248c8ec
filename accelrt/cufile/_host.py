"""What this machine means for NVIDIA's cuFile, and the guard around opening its driver."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_MODULES = "/proc/modules"
_LOG_VARIABLE = "CUFILE_LOGFILE_PATH"


def _lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return [line.strip() for line in file]
    except OSError:
        return []


def nvidia_fs_loaded() -> bool:
    """Whether the nvidia-fs kernel module is loaded. cuFile can work without it."""
    return any(line.startswith(("nvidia_fs ", "nvidia-fs ")) for line in _lines(_MODULES))


def obstacle() -> str | None:
    """Why NVIDIA's library must not be tried here, or None."""
    if not os.access(_MODULES, os.R_OK):
        return f"the kernel has no {_MODULES}, without which cuFileDriverOpen never returns"
    if "microsoft" in os.uname().release.lower():
        return "this is WSL, which cuFile does not support"
    if not os.access("/run/udev", os.R_OK):
        return "there is no udev data in /run/udev, which cuFile needs to identify a file system"
    return None


def _settings() -> list[str]:
    """The lines of cuFile's configuration, which is JSON with // comments, without those."""
    return [line.partition("//")[0] for line in _lines(os.environ.get("CUFILE_ENV_PATH_JSON", "/etc/cufile.json"))]


def _peer_to_peer_is_configured() -> bool:
    if os.environ.get("CUFILE_USE_PCIP2PDMA", "false").lower() not in ("false", "0"):
        return True
    settings = "".join("".join(_settings()).split())
    return settings.count('"use_pci_p2pdma"') > settings.count('"use_pci_p2pdma":false')


def lack_of_direct_path() -> str | None:
    """Why no file can have GPUDirect Storage here, or None if one might. It asks nothing of cuFile."""
    # Some network file systems need only RDMA, and Grace has a link of its own to the GPU.
    if nvidia_fs_loaded() or os.access("/dev/infiniband", os.F_OK) or os.uname().machine != "x86_64":
        return None
    if _peer_to_peer_is_configured():
        return None
    return "the nvidia-fs module is not loaded, cuFile's use_pci_p2pdma is off, and there is no RDMA device"


def _log_is_configured() -> bool:
    return _LOG_VARIABLE in os.environ or any('"dir"' in line for line in _settings())


@contextmanager
def guarded_open() -> Iterator[None]:
    """cuFileDriverOpen leaves cufile.log in the working directory, and can close descriptor 0."""
    with ExitStack() as undo:
        if not _log_is_configured():
            os.environ[_LOG_VARIABLE] = os.devnull
            undo.callback(os.environ.pop, _LOG_VARIABLE, None)
        try:
            inheritable, stdin = os.get_inheritable(0), os.dup(0)
        except OSError:
            pass  # the process has no stdin to lose
        else:
            undo.callback(os.close, stdin)
            undo.callback(os.dup2, stdin, 0, inheritable)
        yield
