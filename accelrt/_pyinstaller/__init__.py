"""PyInstaller finds the hook in this folder through an entry point."""

from pathlib import Path

# A test compares these with the sources.
IMPORTS_OF_COMPILED_MODULES = (
    *("_thread", "_weakref", "atexit", "collections", "collections.abc", "concurrent.futures", "enum", "io"),
    *("json", "logging", "math", "ml_dtypes", "numpy", "operator", "os", "stat", "sys", "threading", "types"),
    *("time", "weakref"),
)


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
