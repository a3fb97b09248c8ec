"""The queue, as users and the checkpoint reader see it."""

cimport cython

from accelrt._io.engines.choice cimport default_scheduler, open_default_scheduler, open_engine
from accelrt._io.engines.rows cimport rows_engine
from accelrt._io.file cimport File
from accelrt._io.outcome cimport await_queue
from accelrt._io.requests cimport Requests
from accelrt._io.scheduler cimport Stats, stats_of, uses_ring
from accelrt._io.state cimport Request

cdef list defaults = []


def default_queue():
    """The queue that serves File's own methods. Its engine is the one that ACCELRT_IO_ENGINE names, or "auto"."""
    cdef Queue queue
    if not defaults:
        queue = Queue.__new__(Queue)
        queue.reason = open_default_scheduler()
        queue.scheduler, queue.resource = default_scheduler, &default_scheduler.resource
        defaults.append(queue)
    return defaults[0]


@cython.final
cdef class Queue(Handle):
    """Queue(depth=None, engine="auto")\n--\n
    Reads and writes across many files, up to `depth` at once. Threads may share it.

    `engine` is "io_uring", "threads" or "auto", which follows ACCELRT_IO_ENGINE or else takes the first that works.
    close() waits for what has been submitted.
    """

    def __init__(self, depth=None, engine="auto"):
        if self.resource != NULL:
            raise TypeError("this Queue is already initialised")
        self.reason = open_engine(&self.own, depth, engine)
        self.scheduler, self.resource = &self.own, &self.own.resource

    cdef object submit(self, requests, bint write, after, priority, bint direct, bint sync, bint replace):
        cdef tuple entries = tuple(requests)
        cdef File file
        self.require_open()
        cdef Requests gathered = Requests.__new__(Requests)
        gathered.make_room(len(entries))
        gathered.begin(self, self.scheduler, write, priority)
        gathered.after, gathered.direct = after, direct
        gathered.noticed.job.sync, gathered.noticed.job.allows_holes = sync, replace
        try:
            for entry in entries:
                if not isinstance(entry, (tuple, list)) or not 3 <= len(entry) <= 5:
                    raise TypeError("it must be (file, buf, offset), which size and buf_offset may follow")
                if type(entry[0]) is not File:
                    gathered.add_entry(NULL, gathered.use_path(entry[0]), entry, 1)
                    continue
                file = entry[0]
                gathered.use_file(file, &file.state)
                if direct:
                    file.allow_direct()
                gathered.add_entry(&file.state, NULL, entry, 1)
        except BaseException as error:
            gathered.refuse(error)
        return gathered.submit()

    def read(self, requests, after=None, priority=0, bint direct=False):
        """Start each (file, buf, offset), and return a Future of the byte counts. size and buf_offset may follow.

        `file` is a File or a path. They start after `after`, an event or a stream; by default, after the work that may
        be using the buffers. A higher `priority` goes first. `direct` bypasses the page cache.
        """
        return self.submit(requests, False, after, priority, direct, False, False)

    def write(self, requests, after=None, priority=0, bint direct=False, bint sync=False, bint replace=False):
        """Start writes, as read() starts reads. With `sync` the future is done only once they are on the storage.

        The requests that name one path make one new file, which appears under that name only when it is complete.
        If they would leave a hole where the old file has bytes they fail with FileExistsError, unless `replace`.
        """
        return self.submit(requests, True, after, priority, direct, sync, replace)

    cdef PageRequests begin_pages(self, bint write, after, priority):
        cdef PageRequests requests = PageRequests.__new__(PageRequests)
        self.require_open()
        requests.begin(self, self.scheduler, write, priority)
        requests.after = after
        return requests

    cdef object submit_pages(self, PageRequests requests, paths, pools, pages, bint direct):
        try:
            requests.add_pages(paths, pools, pages, direct)
        except BaseException:
            requests.let_go()
            raise
        return requests.submit()

    def read_pages(self, paths, pools, pages, *, after=None, priority=0, bint direct=False):
        """Fill pool[pages[i]] of each pool in turn from paths[i], and return a Future of each path's byte count.

        `pools` is an array or a list of them, and pages[i] a number or a list of them. The options are read()'s.
        """
        return self.submit_pages(self.begin_pages(False, after, priority), paths, pools, pages, direct)

    def write_pages(
        self, paths, pools, pages, bint skip_existing=False,
        *, after=None, priority=0, bint direct=False, bint sync=False
    ):
        """Write the files that read_pages() reads, each as write() replaces a path, and make their folders.

        With `skip_existing`, a file that exists stays as it is, and its count is 0.
        """
        cdef PageRequests requests = self.begin_pages(True, after, priority)
        requests.noticed.job.sync, requests.noticed.job.skips_existing = sync, skip_existing
        return self.submit_pages(requests, paths, pools, pages, direct)

    def stats(self):
        """Counts of requests and bytes since it was made, and of what is in flight or waiting for a device now."""
        cdef Stats stats
        if self.scheduler == NULL:
            self.require_open()
        with nogil:
            stats = stats_of(self.scheduler)
        return stats

    @property
    def engine(self):
        """What carries its requests: "io_uring" or "threads"."""
        if self.scheduler == NULL:
            self.require_open()
        with nogil:
            has_ring = uses_ring(self.scheduler)
        return "io_uring" if has_ring else "threads"

    @property
    def engine_reason(self):
        """Why it has that engine."""
        if self.engine == "threads" and self.scheduler.ring_engine != NULL:
            return "io_uring worked when the queue was made, but the kernel has refused it since"
        return self.reason

    @property
    def depth(self):
        """How many pieces of its requests may be in flight at once."""
        if self.scheduler == NULL:
            self.require_open()
        return self.scheduler.depth

    def close(self):
        """Wait for what has been submitted, and end its threads. On the default queue it does nothing."""
        if self.scheduler == default_scheduler:
            return
        Handle.close(self)
        await_queue(self)

    cdef int shut(self) except -1:
        return 0 if self.scheduler == default_scheduler else Handle.shut(self)

    def __repr__(self):
        state = "closed" if self.closed else f"{self.engine}, depth {self.depth}"
        return f"<accelrt.cufile.Queue, {state}>"


def submit_addresses(Queue queue, paths, ends, table, int device, bint write, after, priority, bint direct):
    """As read_pages, or write_pages with skip_existing, for pages that are known only by address. Nothing holds them.

    Each row of `table` has a page's address, size and offset in its file. Those of paths[i] end at the row ends[i].
    """
    cdef PageRequests requests = queue.begin_pages(write, after, priority)
    requests.noticed.job.skips_existing = write
    try:
        requests.add_addresses(paths, ends, table, device, direct)
    except BaseException:
        requests.let_go()
        raise
    return requests.submit()


def submit_rows(File file, list reads, bint direct):
    """Start each (buf, buf_offset, offset, width, count, pitch) on the default queue, and return a Future.

    The rows are packed in `buf`, which must be in host memory if there are several.
    """
    cdef Requests requests = Requests.__new__(Requests)
    cdef Request* request
    requests.make_room(len(reads))
    file.begin_requests(requests, False, None, None, 0)
    requests.direct = direct
    try:
        if direct:
            file.allow_direct()
        for buf, buf_offset, offset, width, count, pitch in reads:
            requests.add(&file.state, NULL, buf, offset, width * count, buf_offset)
            if count > 1:
                request = &requests.noticed.job.requests[requests.noticed.job.count - 1]
                request.engine, request.width, request.pitch, request.places = &rows_engine, width, pitch, NULL
    except BaseException:
        requests.let_go()
        raise
    return requests.submit()
