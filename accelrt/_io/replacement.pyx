"""A draft for Python code, which may write it in as many calls as it likes."""

cimport cython
from posix.unistd cimport getpid

from accelrt._core.status cimport Status
from accelrt._io.draft cimport (
    add_file,
    discard_draft,
    enlist_claim,
    forget,
    look_up,
    open_draft,
    publish_draft,
    sweep,
    sync_folder,
    withdraw_claim,
)
from accelrt._io.file cimport file_to_write
from accelrt._io.requests cimport check_io, io_error

import os


cdef extern from "<fcntl.h>" nogil:
    enum:
        SYNC_FILE_RANGE_WRITE
    int sync_file_range(int descriptor, long offset, long size, unsigned int flags)
    int fallocate(int descriptor, int mode, long offset, long size)


cdef bytes absolute_path(object path):
    cdef bytes encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise ValueError(f"the path {os.fspath(path)!r} is empty or holds a NUL character")
    return encoded if encoded.startswith(b"/") else os.getcwdb() + b"/" + encoded


def sync_name(path):
    """Wait until its entry in its folder is on the storage."""
    cdef bytes encoded = absolute_path(path.parent)
    cdef const char* folder = encoded
    cdef Status status
    with nogil:
        status = sync_folder(folder)
    if status < 0:
        raise io_error(os.fspath(path), status)


@cython.final
cdef class Permissions:
    """What all of some files allow, for files of other names that take their place."""

    def __cinit__(self, paths):
        cdef const char* name
        cdef Status status
        for path in paths:
            encoded = absolute_path(path)
            name = encoded
            with nogil:
                status = add_file(&self.access, name)
            if status < 0:
                raise io_error(os.fspath(path), status)

    def __dealloc__(self):
        forget(&self.access)


@cython.final
cdef class Replacement:
    """For one thread. What is written to `file` replaces `path` at publish(), or else vanishes at close().

    Without `follow` a symbolic link is itself replaced. A `marked` one has its hidden name from the start, by which
    others can tell that its writer is alive. `swept` says whether the folder was cleared of dead writers' files.
    """

    def __cinit__(
        self, path, Permissions inherited or None=None, *, bint follow=False, bint marked=False, bint sweeps=False
    ):
        self.path, self.absolute, self.inherited = os.fspath(path), absolute_path(path), inherited
        cdef const char* name = self.absolute
        cdef const Access* access = NULL if inherited is None else &inherited.access
        cdef Status status
        with nogil:
            look_up(&self.claim, name, follow, NULL)
            enlist_claim(&self.claim)
            self.swept = sweeps and self.claim.status == 0 and sweep(&self.claim, marked)
            status = open_draft(&self.draft, &self.claim, access, marked)
        self.process = getpid()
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
        if self.process == 0:  # it was never opened, and its descriptor is not 0 but none
            return
        self.draft.named &= self.process == getpid()
        with nogil:
            discard_draft(&self.draft)
            withdraw_claim(&self.claim)

    def close(self):
        try:
            self.file.close()
        finally:
            self.discard()

    def __dealloc__(self):
        self.discard()
