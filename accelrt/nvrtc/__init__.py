"""NVRTC: compile CUDA C++ at run time. It needs no GPU."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral

from accelrt._core.loader import load as _load
from accelrt.errors import CompileError
from accelrt.nvrtc import _compiler

__all__ = ["CompileError", "Program", "compile", "error_string", "supported_archs", "version"]


class Program:
    """What a compile made: `ptx`, `cubin` and `ltoir` as bytes, each empty if it was not made, and the `log`."""

    def __init__(self, ptx: bytes, cubin: bytes, ltoir: bytes, log: str, lowered: dict[str, str]) -> None:
        self.ptx = ptx
        self.cubin = cubin
        self.ltoir = ltoir
        self.log = log
        self._lowered = lowered

    def lowered_name(self, expression: str) -> str:
        """The mangled name of one of the `name_expressions` that it was compiled with."""
        if expression not in self._lowered:
            raise ValueError(f"expression {expression!r} is not among the name_expressions {list(self._lowered)}")
        return self._lowered[expression]


def version() -> tuple[int, ...]:
    """NVRTC's (major, minor)."""
    return _load("nvrtc").version


def supported_archs() -> list[int]:
    """The architectures that it compiles for, such as 90 for "sm_90"."""
    _load("nvrtc")
    return _compiler.supported_archs()


def error_string(code: int) -> str:
    """NVRTC's own name for a status code."""
    _load("nvrtc")
    return _compiler.error_string(code)


def _encoded(text: object, name: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be text, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{name} holds a NUL character")
    return text.removeprefix("\ufeff").encode("utf-8", "surrogateescape")


def _each_encoded(texts: Iterable[str], name: str) -> list[bytes]:
    if isinstance(texts, str):
        raise TypeError(f"{name} must be a list of strings, not one string")
    return [_encoded(text, f"each of {name}") for text in texts]


def _architecture(arch: object) -> str:
    match arch:
        case str() if not arch[:1].isdigit():
            return arch
        case Integral() if not isinstance(arch, bool):
            return f"sm_{arch}"
        case (Integral() as major, Integral() as minor) if 0 <= int(minor) <= 9:
            return f"sm_{major}{minor}"
        case (major, minor, str() as suffix):
            return _architecture((major, minor)) + suffix
    raise ValueError(f'arch must be like "sm_90", 90, (9, 0) or (9, 0, "a"), not {arch!r:.100}')


def compile(
    source: str,
    arch: str | int | tuple[int, int] | tuple[int, int, str] | None = None,
    name_expressions: Iterable[str] = (),
    *,
    options: Iterable[str] = (),
    headers: Mapping[str, str] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    name: str = "program.cu",
) -> Program:
    """Compile `source`, or raise CompileError with the log.

    `arch` "sm_90", 90 or a compute capability (9, 0) gives a CUBIN and PTX, and (9, 0, "a") is "sm_90a". "compute_90",
    or none, gives PTX alone; the option "-dlto" gives LTO IR. `headers` maps the names in #include lines to their text.
    The toolkit's own headers, such as cuda_fp16.h and CUB, are found after those and `include_dirs`.
    """
    if isinstance(include_dirs, str):
        raise TypeError("include_dirs must be a list of folders, not one string")
    flags = [f"--include-path={os.fspath(folder)}" for folder in include_dirs]
    if arch is not None:
        flags.append(f"--gpu-architecture={_architecture(arch)}")
    code, title = _encoded(source, "source"), _encoded(name, "name")
    encoded_flags = _each_encoded(flags, "arch and include_dirs") + _each_encoded(options, "options")
    header_names = _each_encoded((headers or {}).keys(), "headers")
    header_texts = _each_encoded((headers or {}).values(), "headers")
    expressions = _each_encoded(name_expressions, "name_expressions")
    library = _load("nvrtc")
    from accelrt.nvrtc import _headers

    if any(b"include" in text for text in (code, *encoded_flags)):
        encoded_flags += [b"--include-path=" + os.fsencode(folder) for folder in _headers.toolkit_folders(library.path)]
    try:
        return Program(*_compiler.run(code, title, encoded_flags, header_names, header_texts, expressions))
    except CompileError as error:
        if "open source file" not in error.log:
            raise
        raise CompileError(error.function, error.code, error.name, f"{error.log}\n{_headers.ADVICE}") from None
