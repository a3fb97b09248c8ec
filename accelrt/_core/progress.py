"""A progress bar, for terminals only."""

import sys

_WIDTH = 30


def show_bar(done: int, total: int, label: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        bar = ("#" * (_WIDTH * done // total if total else _WIDTH)).ljust(_WIDTH)
        print(f"\r[{bar}] {label}", end="\n" if done == total else "", file=sys.stderr, flush=True)
