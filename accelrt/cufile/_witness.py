"""The file that a test read is made from: the one in question, or a nameless one of the same kind."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

TEST_BYTES = 4096


def can_be_tested(descriptor: int) -> bool:
    """Whether its first block is on the storage. cuFile serves holes and short files by other means."""
    facts = os.fstat(descriptor)
    return stat.S_ISBLK(facts.st_mode) or TEST_BYTES <= facts.st_size <= facts.st_blocks * 512


@contextmanager
def stand_in_for(descriptor: int, direct: bool) -> Iterator[int]:
    """A readable descriptor of one block of data in the same folder, where it never has a name."""
    folder = os.path.dirname(os.readlink(f"/proc/self/fd/{descriptor}"))
    with ExitStack() as descriptors:
        written = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
        descriptors.callback(os.close, written)
        os.write(written, os.urandom(TEST_BYTES))
        # cuFile refuses a descriptor that has O_TMPFILE.
        readable = os.open(f"/proc/self/fd/{written}", os.O_RDONLY | (os.O_DIRECT if direct else 0))
        descriptors.callback(os.close, readable)
        yield readable
