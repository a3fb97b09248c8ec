"""A draft for Python code, which may write it in as many calls as it likes."""

cimport cython

from accelrt._core.status cimport Status
from accelrt.cufile._draft cimport Draft, discard_draft, open_draft, publish_draft
from accelrt.cufile._file cimport File, file_to_write
from accelrt.cufile._requests cimport check_io

import os


cdef extern from "<fcntl.h>" nogil:
    enum:
        SYNC_FILE_RANGE_WRITE
    int sync_file_range(int descriptor, long offset, long size, unsigned int flags)
    int fallocate(int descriptor, int mode, long offset, long size)


@cython.final
cdef class Replacement:
    """A context manager for one thread. What is written to `file` replaces `path` at publish(), or else vanishes.

    A symbolic link is itself replaced, since the hub's cache shares what its links point to.
    """

    cdef Draft draft
    cdef readonly object path
    cdef readonly File file

    def __cinit__(self, path):
        self.draft.descriptor, self.path = -1, os.fspath(path)
        cdef bytes encoded = os.fsencode(self.path)
        cdef const char* name = encoded
        cdef Status status
        if b"\0" in encoded:
            raise ValueError(f"the path {self.path!r} holds a NUL character")
        with nogil:
            status = open_draft(&self.draft, name, False)
        check_io(self, status)
        self.file = file_to_write(self.draft.descriptor, self.path)

    def reserve(self, long size):
        """Set aside its blocks, which makes writing faster. A failure shows when it is written."""
        with nogil:
            fallocate(self.draft.descriptor, 0, 0, size)

    def start_sync(self):
        """Have the disk start on what is written so far. A failure shows when it is published."""
        with nogil:
            sync_file_range(self.draft.descriptor, 0, 0, SYNC_FILE_RANGE_WRITE)

    def publish(self, bint sync):
        cdef Status status
        self.file.close()
        with nogil:
            status = publish_draft(&self.draft, sync)
        check_io(self, status)

    cdef void discard(self) noexcept:
        with nogil:
            discard_draft(&self.draft)
        self.draft.descriptor, self.draft.named = -1, False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self.file.close()
        finally:
            self.discard()

    def __dealloc__(self):
        self.discard()
