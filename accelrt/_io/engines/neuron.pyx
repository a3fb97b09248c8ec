"""The route to a Neuron tensor: through a host buffer.

The runtime's copies block, so the overlap comes from the scheduler: one piece is copied while others are on the disk.
A forked child never comes here with the lock taken, since the tensors that it has inherited are barred.
"""

from libc.stdint cimport int64_t, uintptr_t
from posix.stdlib cimport posix_memalign

from accelrt._core cimport vendor
from accelrt._core.invariant cimport invariant
from accelrt._core.neuron_memory cimport CALL, await_work_on
from accelrt._core.resource cimport enter_if_alive, leave
from accelrt._core.span cimport HOST
from accelrt._core.status cimport OUT_OF_MEMORY, Status, refused
from accelrt._core.threads cimport (
    pthread_cond_init,
    pthread_cond_signal,
    pthread_cond_t,
    pthread_cond_wait,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_t,
    pthread_mutex_unlock,
)
from accelrt._io.state cimport DEVICE_THREADS, DIRECT_ALIGNMENT, FileState, Job, Request, Transfer, move

# The process keeps 16 x 2 MiB at most, and only as much as its threads have needed at once.
cdef enum:
    BUFFER_LIMIT = DEVICE_THREADS
    BUFFER_BYTES = 2 << 20

cdef pthread_mutex_t mutex
cdef pthread_cond_t returned
cdef void* spare[<int>BUFFER_LIMIT]  # a stack; those that have never been used are NULL
cdef int spare_count = BUFFER_LIMIT

pthread_mutex_init(&mutex, NULL)
pthread_cond_init(&returned, NULL)


cdef void* borrow() noexcept nogil:
    global spare_count
    pthread_mutex_lock(&mutex)
    while spare_count == 0:
        pthread_cond_wait(&returned, &mutex)
    spare_count -= 1
    cdef void* buffer = spare[spare_count]
    pthread_mutex_unlock(&mutex)
    return buffer


cdef void give_back(void* buffer) noexcept nogil:
    global spare_count
    pthread_mutex_lock(&mutex)
    invariant(spare_count < BUFFER_LIMIT)
    spare[spare_count] = buffer
    spare_count += 1
    pthread_cond_signal(&returned)
    pthread_mutex_unlock(&mutex)


cdef Status move_part(FileState* file, const Transfer* piece, Transfer* part) noexcept nogil:
    cdef int64_t in_tensor = <uintptr_t>piece.ptr + (part.offset - piece.offset)
    if piece.write:
        return vendor.nrt_tensor_read(piece.tensor.handle, part.ptr, in_tensor, part.size) or move(file, part)
    cdef Status count = move(file, part)
    if count <= 0:
        return count
    return vendor.nrt_tensor_write(piece.tensor.handle, part.ptr, in_tensor, count) or count


cdef Status move_through(FileState* file, const Transfer* piece, char* buffer) noexcept nogil:
    cdef Transfer part = Transfer(NULL, 0, 0, HOST, piece.write, piece.direct, 0, NULL, file.for_host)
    cdef int64_t done = 0, skew
    while done < piece.size and part.result == part.size:
        part.offset = piece.offset + done
        skew = part.offset % DIRECT_ALIGNMENT  # so that whole blocks land on aligned addresses, for O_DIRECT
        part.ptr, part.size = buffer + skew, min(piece.size - done, BUFFER_BYTES - skew)
        part.result = move_part(file, piece, &part)
        if part.result < 0:
            return part.result
        done += part.result
    return done


cdef Status tensor_transfer(FileState* file, const Transfer* piece) noexcept nogil:
    cdef Status status = enter_if_alive(&piece.tensor.resource)
    if status < 0:
        return status
    await_work_on(piece.tensor, <uintptr_t>piece.ptr, piece.size, not piece.write, CALL)
    cdef void* buffer = borrow()
    if buffer == NULL and posix_memalign(&buffer, DIRECT_ALIGNMENT, BUFFER_BYTES) != 0:
        buffer, status = NULL, refused(OUT_OF_MEMORY)
    else:
        status = move_through(file, piece, <char*>buffer)
    give_back(buffer)
    return leave(&piece.tensor.resource, status)


cdef int threads_for(const Job* job, const Request* request) noexcept nogil:
    return min(request.file.for_host.threads(job, request), <int>DEVICE_THREADS)


neuron_engine.move, neuron_engine.threads = tensor_transfer, threads_for
