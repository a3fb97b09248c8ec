"""Move host memory with system calls."""

from libc.errno cimport EINTR, EIO, errno
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from posix.stat cimport S_ISREG, fstat, struct_stat
from posix.stdlib cimport posix_memalign
from posix.unistd cimport pread, pwrite

from accelrt._core.status cimport OUT_OF_MEMORY, refused, system_failure
from accelrt.cufile._state cimport DIRECT_ALIGNMENT

cdef enum:
    BOUNCE_BYTES = 1 << 20


cdef inline Status system_call(int descriptor, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    cdef ssize_t count
    while True:
        count = pwrite(descriptor, ptr, size, offset) if write else pread(descriptor, ptr, size, offset)
        if count >= 0:
            return count
        if errno != EINTR:
            return system_failure(errno)


cdef Status direct_call(const FileState* file, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    """O_DIRECT takes whole blocks at aligned addresses. Part of a block goes through the page cache."""
    cdef int64_t into_block = offset % DIRECT_ALIGNMENT
    cdef void* bounce = NULL
    cdef struct_stat facts
    if not write and fstat(file.descriptor, &facts) == 0 and S_ISREG(facts.st_mode):
        size = min(size, max(facts.st_size - offset, 1))  # or the kernel would fill the rest of the last block
    if into_block or size < DIRECT_ALIGNMENT:
        return system_call(file.descriptor, ptr, min(size, DIRECT_ALIGNMENT - into_block), offset, write)
    size -= size % DIRECT_ALIGNMENT
    if <uintptr_t>ptr % DIRECT_ALIGNMENT == 0:
        return system_call(file.direct_descriptor, ptr, size, offset, write)
    size = min(size, <int64_t>BOUNCE_BYTES)
    if posix_memalign(&bounce, DIRECT_ALIGNMENT, size) != 0:
        return refused(OUT_OF_MEMORY)
    if write:
        memcpy(bounce, ptr, size)
    cdef Status count = system_call(file.direct_descriptor, <char*>bounce, size, offset, write)
    if count > 0 and not write:
        memcpy(ptr, bounce, count)
    free(bounce)
    return count


cdef Status posix_transfer(const FileState* file, char* ptr, int64_t size, int64_t offset, bint write) noexcept nogil:
    cdef int64_t done = 0
    cdef Status count
    while done < size:
        if file.direct_descriptor < 0:
            count = system_call(file.descriptor, ptr + done, size - done, offset + done, write)
        else:
            count = direct_call(file, ptr + done, size - done, offset + done, write)
        if count <= 0:
            return count or (system_failure(EIO) if write else done)
        done += count
    return done
