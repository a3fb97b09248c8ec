"""The memories of work that is enqueued again and again: a bound call's, a graph's, or a plan's on one stream.

Holding them takes the same time however many they are. Only those of other libraries are looked at each time.
"""

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core.resource cimport is_open
from accelrt._core.span cimport Anchor
from accelrt._core.status cimport CLOSED, refused
from accelrt.cuda._memory cimport Memory
from accelrt.cuda._order.work cimport begin_operands, follow_source, hold_in_capture

cdef enum:
    FEW = 8  # these are noted one by one, since each group that an array is in makes a wait for it a little dearer


cdef object words_of(Anchor anchor):
    if anchor.exchange == NULL:
        return None
    from accelrt._core.torch_tensors import place_words

    return place_words(anchor.source)


cdef bytes snapshot(list addresses):
    cdef Word word
    words = []
    for address in addresses:
        word.address = <uint64_t*><uintptr_t>address
        word.value = word.address[0]
        words.append((<char*>&word)[:sizeof(Word)])
    return b"".join(words)


cdef inline bint are_unchanged(bytes words) noexcept:
    """It stops at the first change, since later words may be in memory that has then been freed."""
    cdef const Word* all = <Word*><char*>words
    cdef Word word
    for word in all[:len(words) // sizeof(Word)]:
        if word.address[0] != word.value:
            return False
    return True


cdef bint any_has_moved(tuple anchors) except -1:
    cdef Anchor anchor
    for anchor in anchors:
        if anchor.has_moved():
            return True
    return False


@cython.final
cdef class Bundle:
    cdef int sort_foreign(self) except -1:
        cdef Memory memory
        cdef Anchor anchor
        cdef dict anchors = {}, sources = {}, of_tensors = {}, of_storages = {}
        cdef list watched = [], asked = []
        for memory in self.memories:
            if (anchor := memory.anchor) is not None:
                anchors[id(anchor.source), <uintptr_t>anchor.place.ptr, anchor.place.nbytes] = anchor
            if memory.exchange != NULL:  # such a library has one current stream for each device
                sources[<uintptr_t>memory.exchange, memory.device] = memory
            elif memory.source is not None:
                sources[id(memory.source), <uintptr_t>memory.source_ptr] = memory
        for anchor in anchors.values():
            found = words_of(anchor)
            if found is None or anchor.has_moved():
                asked.append(anchor)
            else:
                watched.append(anchor)
                of_tensors.update(dict.fromkeys(found[0]))
                of_storages.update(dict.fromkeys(found[1]))
        self.words = snapshot([*of_tensors, *of_storages])
        self.watched, self.asked, self.sources = tuple(watched), tuple(asked), tuple(sources.values())
        self.is_foreign = bool(anchors or sources)
        return 0

    cdef bint has_moved(self) except -1:
        return any_has_moved(self.asked) or (not are_unchanged(self.words) and any_has_moved(self.watched))

    cdef int require_in_place(self) except -1:
        cdef Memory memory
        if self.has_moved():
            for memory in self.memories:
                memory.require_in_place()
        return 0

    cdef int add_producers(self, Operands* operands) except -1:
        cdef Memory memory
        for memory in self.sources:
            follow_source(operands, memory)
        return 0

    cdef int hold_captured(self, Ledger ledger, Status number) except -1:
        for memory in self.memories:
            hold_in_capture(ledger, number, memory)
        return 0

    def __del__(self):
        cdef Tracked memory
        if self.group is not None:
            for memory in self.memories:
                if memory.groups is not None:
                    memory.leave_group(self.group)


cdef Bundle bundle_of(object memories):
    cdef Bundle bundle = Bundle.__new__(Bundle)
    bundle.tracked = bundle.memories = tuple(dict.fromkeys(memories))
    bundle.sort_foreign()
    if len(bundle.memories) > FEW:
        bundle.group = Tracked.__new__(Tracked)
        bundle.group.stand_for(list(bundle.memories))
        bundle.tracked = (bundle.group,)
    return bundle


cdef Status run_with_producers(Bundle bundle, Work* work, Enqueue step, void* details) except? -1:
    cdef Operands operands  # it takes no array, only their streams
    if not is_open(&work.stream.resource):
        return refused(CLOSED)
    bundle.require_in_place()
    begin_operands(&operands, work.stream)
    bundle.add_producers(&operands)
    with nogil:
        return run_work(work, step, details, &operands.producers)
