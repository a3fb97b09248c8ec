"""One thread of `accelrt bench io`, which makes and times its requests without the GIL.

To replace a request that has ended, this thread would have to wake, and then wake the queue's. The disk would idle
meanwhile. So with more buffers than the depth it submits spare requests, which wait in the queue. The oldest spare
takes the place of each request that ends, and its time runs from then.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from accelrt._core.resource cimport enter, leave
from accelrt._core.span cimport WRITABLE, Span
from accelrt._core.status cimport Status, first_failure
from accelrt._core.threads cimport atomic_load, atomic_store, pthread_cond_init, pthread_mutex_init
from accelrt._io.devices cimport take
from accelrt._io.file cimport File
from accelrt._io.queue cimport Queue
from accelrt._io.requests cimport check_io
from accelrt._io.scheduler cimport Scheduler, accept_job, finish_at_once, start_job, submit_job
from accelrt._io.state cimport FileState, Job, Request, Transfer
from accelrt._io.transfer cimport admit, describe_transfer, file_transfer

include "request_order.pxi"
include "slots.pxi"
include "tally.pxi"


@cython.final
cdef class Client:
    """Client(files, file_blocks, share, buffers, queue, depth, random, read_share)\n--\n
    Requests for the blocks in the range `share`, of files that have `file_blocks` each. A row of `buffers` is a block.

    With None for `queue` it makes blocking calls. Its requests are numbered, and go round the share again and again.
    """

    cdef tuple held
    cdef FileState** files
    cdef int64_t file_blocks
    cdef Order order
    cdef Transfer first_row
    cdef Scheduler* scheduler  # or NULL
    cdef int depth
    cdef Slot* slots
    cdef int slot_count
    cdef Returns returns
    cdef uint64_t stopped

    # Of the current run.
    cdef Line idle
    cdef int free_places
    cdef Slot* spares
    cdef Slot** end_of_spares
    cdef FileState* failed_file
    cdef Status failure  # or the count, where a file has ended

    def __cinit__(self, files, file_blocks, share, buffers, queue, depth, random, read_share):
        cdef Span span
        files = tuple(files)
        self.held = files, queue, take(buffers, &span, WRITABLE, "buffers")
        if not 0 <= share.start < share.stop <= len(files) * file_blocks or not 0 < depth <= len(buffers):
            raise ValueError("the share must be some of the files' blocks, and the depth at most the count of buffers")
        describe_transfer(&self.first_row, &span, 0, span.nbytes // len(buffers), 0, False)
        self.file_blocks, self.depth, self.slot_count = file_blocks, depth, len(buffers)
        self.order = Order(share.start, len(share), (len(share) - 1).bit_length(), random, read_share)
        if queue is not None:
            (<Queue?>queue).require_open()
            self.scheduler = (<Queue>queue).scheduler
        self.files = <FileState**>calloc(len(files), sizeof(FileState*))
        self.slots = <Slot*>calloc(self.slot_count, sizeof(Slot))
        if self.files == NULL or self.slots == NULL:
            raise MemoryError
        for index, file in enumerate(files):
            (<File?>file).require_open()
            self.files[index] = &(<File>file).state
        pthread_mutex_init(&self.returns.mutex, NULL)
        pthread_cond_init(&self.returns.enough, NULL)

    def __dealloc__(self):
        free(self.files)
        free(self.slots)

    cdef void aim(self, Slot* slot, int64_t number) noexcept nogil:
        cdef int64_t block = block_of(&self.order, number)
        cdef Transfer* transfer = &slot.request.transfer
        memset(&slot.request, 0, sizeof(Request))
        slot.request.file, transfer[0] = self.files[block // self.file_blocks], self.first_row
        transfer.ptr += (slot - self.slots) * transfer.size
        transfer.offset, transfer.write = block % self.file_blocks * transfer.size, is_write(&self.order, number)

    cdef void finish(self, Slot* slot, Status result, Tally tally) noexcept nogil:
        if result == self.first_row.size:
            tally.count(slot.ended - slot.began, slot.request.transfer.write)
        elif self.failed_file == NULL:
            self.failed_file, self.failure = slot.request.file, result
        join(&self.idle, slot)

    cdef Status hand_over(self, Slot* slot) noexcept nogil:
        """As Queue.read does: 0 if the queue has the request, 1 if it is done already, or a failure."""
        cdef Job* job = &slot.job
        cdef Request* request = &slot.request
        cdef Status status = admit(request.file, &request.transfer)
        memset(job, 0, sizeof(Job))
        request.engine, slot.returns = request.transfer.engine, &self.returns
        job.requests, job.count, job.write, job.on_done = request, 1, request.transfer.write, hand_back
        status = status or start_job(job) or finish_at_once(self.scheduler, job)
        if status:
            return status
        accept_job(self.scheduler, job, False)
        job.rank = 0  # or small reads would overtake the spare writes
        return submit_job(job, False)

    cdef void issue(self, Slot* slot, Tally tally) noexcept nogil:
        cdef FileState* file = slot.request.file
        cdef Status status
        if self.scheduler == NULL:
            status = file_transfer(file, &slot.request.transfer, NULL)
        else:
            status = enter(&file.resource)
            if status == 0:
                status = self.hand_over(slot)
                if status == 0:
                    self.find_place(slot)
                    return
                status = leave(&file.resource, first_failure(slot.request.transfer.result, status))
        slot.ended = nanoseconds_now()
        self.finish(slot, status, tally)

    cdef void find_place(self, Slot* slot) noexcept nogil:
        slot.is_spare, slot.next_spare = self.free_places == 0, NULL
        if slot.is_spare:
            self.end_of_spares[0] = slot
            self.end_of_spares = &slot.next_spare
        else:
            self.free_places -= 1

    cdef void drop_spare(self, Slot* slot) noexcept nogil:
        cdef Slot** link = &self.spares
        while link[0] != slot:
            link = &link[0].next_spare
        link[0], slot.is_spare = slot.next_spare, False
        if slot.next_spare == NULL:
            self.end_of_spares = link

    cdef void give_up_place(self, Slot* slot) noexcept nogil:
        if slot.is_spare:  # it went past one that had to wait, so its time runs from its submission
            self.drop_spare(slot)
        elif self.spares != NULL:
            self.spares.began = max(self.spares.began, slot.ended)
            self.drop_spare(self.spares)
        else:
            self.free_places += 1

    cdef void collect(self, Tally tally) noexcept nogil:
        """Waking costs as much as a small request, so it sleeps until a quarter of the spares are used."""
        cdef int wanted = min(max((self.slot_count - self.depth) // 4, 1), self.slot_count - self.idle.count)
        cdef Line returned = await_returns(&self.returns, wanted)
        cdef Slot* slot
        while returned.count:
            slot = take_first(&returned)
            self.give_up_place(slot)
            self.finish(slot, leave(&slot.request.file.resource, slot.request.transfer.result), tally)

    cdef int64_t make_requests(self, Tally tally, int64_t first, int64_t count, int64_t deadline) noexcept nogil:
        cdef int64_t made = 0, now = 0
        cdef Slot* slot
        cdef int index
        self.idle.count, self.free_places, self.failed_file = 0, self.depth, NULL
        self.spares, self.end_of_spares = NULL, &self.spares
        for index in range(self.slot_count):
            join(&self.idle, &self.slots[index])
        while made < count and now < deadline and self.failed_file == NULL and not atomic_load(&self.stopped):
            if self.idle.count == 0:
                self.collect(tally)
                continue
            slot = take_first(&self.idle)
            self.aim(slot, first + made)
            now = slot.began = nanoseconds_now()
            self.issue(slot, tally)
            made += 1
        while self.idle.count < self.slot_count:
            self.collect(tally)
        return made

    def run(self, Tally tally, int64_t first, int64_t count, int64_t deadline):
        """Make up to `count` requests from the number `first`, until time.monotonic_ns() passes `deadline`.

        It returns how many it made, once all have ended. The first ones take the rows of the buffers in order.
        """
        cdef int64_t made
        if first < 0:
            raise ValueError("first must not be negative")
        if self.scheduler != NULL:
            check_io(self.held[0][0], enter(&self.scheduler.resource))
        with nogil:
            made = self.make_requests(tally, first, count, deadline)
            if self.scheduler != NULL:
                leave(&self.scheduler.resource, 0)
        if self.failed_file != NULL:
            file = <object>self.failed_file.owner
            check_io(file, self.failure)
            raise OSError(f"{file.path} became shorter while it was being measured")
        return made

    def request(self, int64_t number):
        """The file and the offset of that request, and whether it is a write."""
        cdef int64_t block = block_of(&self.order, number)
        offset = block % self.file_blocks * self.first_row.size
        return self.held[0][block // self.file_blocks], offset, is_write(&self.order, number)

    def stop(self):
        """From any thread: make no more requests, in this run or a later one."""
        atomic_store(&self.stopped, True)
