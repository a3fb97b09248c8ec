"""Work on the pages of a pool, drawn over many streams, against a NumPy model.

The test orders only what a user must: enqueued work on one page from two streams. Every blocking result has to match
the model with no help, and the simulator must see no race.
"""

import gc
import tempfile
from pathlib import Path

import numpy as np
import support
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from support import Interface, Method, filled, foreign

from accelrt import Plan, cublas, cuda, cufile, testing

PAGES, SLOTS, SHAPE = 6, 3, (2, 2)
STREAMS = {
    "ours": cuda.Stream,
    "wrapped": lambda: cuda.Stream.wrap(foreign.Stream()),
    "blocking": lambda: cuda.Stream.wrap(foreign.Stream(blocking=True)),
    "legacy": lambda: cuda.Stream.wrap(1),
    "per thread": lambda: cuda.Stream.wrap(2),
}
pages, slots, values = st.integers(0, PAGES - 1), st.integers(0, SLOTS - 1), st.integers(1, 99)
two_pages = st.lists(pages, min_size=2, max_size=2, unique=True)
spellings = st.sampled_from(["slice", "slice", "view", "interface", "dlpack"])


class Pool(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        if not support.on_hardware:
            testing.start().reset()
        self.folder = tempfile.TemporaryDirectory()
        self.file = cufile.File(Path(self.folder.name) / "page", "w+", "posix")
        self.pools = [filled((PAGES // 2, *SHAPE), 0) for _ in range(2)]
        self.model = np.zeros((PAGES, *SHAPE), "float32")
        self.streams = [cuda.Stream() for _ in range(SLOTS)]
        self.busy = [set() for _ in range(PAGES)]  # the slots of the streams that may be using each page
        self.graphs, self.exports = [], []
        self.consumed = set()  # pages that a consumer has written: an interface that names no stream would lie

    def page(self, page, spelling="slice"):
        x = self.pools[page % 2][page // 2]
        if page in self.consumed and spelling != "slice":
            return cuda.view(Method(x)) if spelling == "view" else Method(x)
        spell = {"view": lambda x: cuda.view(Interface(x)), "interface": Interface, "dlpack": Method}
        return spell.get(spelling, lambda x: x)(x)

    def claim(self, slot, *used):
        stream = self.streams[slot]
        for page in used:
            for other in sorted(self.busy[page] - {slot}):
                stream.wait(self.streams[other].record() if page % 2 else self.streams[other])
            self.busy[page] = {slot}
        foreign.lag(*[stream] * (used[0] == 0))
        return stream

    def expect(self, page, found):
        np.testing.assert_array_equal(np.reshape(found, SHAPE), self.model[page])
        self.busy[page] = set()
        self.consumed.discard(page)

    @rule(slot=slots, page=pages, value=values, spelling=st.sampled_from(["slice", "view"]))
    def fill(self, slot, page, value, spelling):
        self.page(page, spelling).fill_async(value, self.claim(slot, page))
        self.model[page] = value

    @rule(slot=slots, ends=two_pages, spelling=spellings)
    def copy(self, slot, ends, spelling):
        cuda.copy_async(self.page(ends[0], spelling), self.page(ends[1]), self.claim(slot, *ends))
        self.model[ends[0]] = self.model[ends[1]]

    @rule(slot=slots, ends=two_pages)
    def multiply_by_a_temporary(self, slot, ends):
        swap = np.array([[0, 1], [1, 0]], "float32")
        cublas.Blas(self.claim(slot, *ends)).gemm(self.page(ends[1]), cuda.to_device(swap), self.page(ends[0]))
        self.model[ends[0]] = self.model[ends[1]] @ swap

    @rule(slot=slots, page=pages, value=values, kept=st.booleans())
    def export_and_write(self, slot, page, value, kept):
        x, handle = self.page(page), self.streams[slot].handle
        export = x.__dlpack__(stream=handle or 1)
        foreign.fill(handle, x.ptr, x.size, value)
        self.exports += [export] * kept
        self.consumed.add(page)
        self.model[page], self.busy[page] = value, {slot}

    @rule(slot=slots, ends=two_pages, value=values, theirs=st.booleans())
    def capture(self, slot, ends, value, theirs):
        target, source, temporary = self.page(ends[0]), self.page(ends[1]), filled(SHAPE, value)
        other = foreign.Stream()
        stream = self.streams[slot] if not theirs and self.streams[slot].handle > 2 else cuda.Stream.wrap(other)
        with other.capture() if theirs else stream.capture() as graph:
            cuda.copy_async(target, source, stream)
            cuda.copy_async(source, temporary, stream)
        self.graphs.append((graph, ends, value))

    @precondition(lambda self: self.graphs)
    @rule(slot=slots, pick=slots)
    def launch(self, slot, pick):
        graph, ends, value = self.graphs[pick % len(self.graphs)]
        stream = self.claim(slot, *ends)
        graph.launch(stream.handle)
        if isinstance(graph, foreign.Graph):  # accelrt does not see that launch
            stream.synchronize()
        self.model[ends] = self.model[ends[1]], np.full(SHAPE, value)

    @rule(slot=slots, ends=two_pages, times=st.integers(1, 3))
    def plan(self, slot, ends, times):
        plan, host = Plan(), np.empty(SHAPE, "float32")
        plan.copy(self.page(ends[0]), self.page(ends[1]), self.claim(slot, *ends))
        plan.copy(host, self.page(ends[0]))
        plan.run(times)
        self.model[ends[0]] = self.model[ends[1]]
        self.expect(ends[0], host)

    @rule(page=pages, how=st.sampled_from(["numpy", "copy", "write", "submit_write"]), spelling=spellings)
    def read(self, page, how, spelling):
        x, host = self.page(page, "slice" if how == "numpy" else spelling), np.empty(SHAPE, "float32")
        if how == "numpy":
            host = x.numpy()
        elif how == "copy":
            cuda.copy(host, x)
        else:
            self.file.write(x) if how == "write" else self.file.submit_write(x).result()
            self.file.read(host)
        self.expect(page, host)

    @rule(page=pages, value=values, background=st.booleans(), spelling=spellings)
    def overwrite(self, page, value, background, spelling):
        self.model[page] = value
        self.file.write(self.model[page])
        x = self.page(page, spelling)
        self.file.submit_read(x).result() if background else self.file.read_many([(x, 0)])
        self.busy[page] = set()

    @rule(slot=slots, page=pages, value=values, times=st.sampled_from([1, 20]))
    def copy_on_short_lived_streams(self, slot, page, value, times):
        self.claim(slot, page).synchronize()
        for _ in range(times):
            cuda.copy_async(self.page(page), Interface(filled(SHAPE, value)), stream := foreign.Stream())
            stream.synchronize()  # which accelrt does not see
        self.model[page], self.busy[page] = value, set()

    @rule(slot=slots, how=st.sampled_from(["synchronize", "query", "record"]))
    def look(self, slot, how):
        getattr(self.streams[slot], how)()

    @rule(slot=slots, kind=st.sampled_from(list(STREAMS)), closed=st.booleans())
    def replace_stream(self, slot, kind, closed):
        if closed:
            self.streams[slot].close()
        self.streams[slot] = STREAMS[kind]()
        for page in range(PAGES):
            if slot in self.busy[page]:
                self.read(page, "numpy", "slice")

    @rule(collect=st.booleans())
    def drop(self, collect):
        del self.graphs[:1], self.exports[:1]
        if collect:
            gc.collect()

    @invariant()
    def nothing_is_violated(self):
        assert support.on_hardware or testing.start().violations == []

    def teardown(self):
        for page in range(PAGES):
            self.read(page, "numpy", "slice")
        self.folder.cleanup()
        vars(self).update(pools=None, streams=None, graphs=None, exports=None, file=None)


class ViewedPool(Pool):
    """The pools are views of another library's arrays. That library writes too, and accelrt is never told."""

    def __init__(self, library):
        super().__init__()
        self.library = library
        self.pools = [cuda.view(library.array_over(pool)) for pool in self.pools]

    def page(self, page, spelling="slice"):
        return cuda.view(super().page(page)) if spelling == "view" else super().page(page)

    def claim(self, slot, *used):
        if any(isinstance(graph, foreign.Graph) for graph, _, _ in self.graphs):  # whose launch follows nothing
            self.library.synchronize()
        return super().claim(slot, *used)

    @rule(page=pages, value=values)
    def write_as_the_library(self, page, value):
        if page in self.consumed:
            self.read(page, "numpy", "slice")
        foreign.fill(self.library.handle, self.page(page).ptr, 4, value)
        self.model[page], self.busy[page] = value, set()

    @rule()
    def move_the_library_to_a_new_stream(self):
        self.library.move()

    def teardown(self):
        super().teardown()
        self.library = None


class LikeCupy:
    def __init__(self):
        self.stream, self.arrays = foreign.Stream(), []
        self.handle = self.stream.handle

    def array_over(self, pool):
        self.arrays.append(foreign.ArrayWithOnlyInterface(pool, self.stream))
        return self.arrays[-1]

    def synchronize(self):
        self.stream.synchronize()

    def move(self):
        stream = foreign.Stream()
        foreign.chain(self.handle, stream.handle)
        self.stream, self.handle = stream, stream.handle
        for array in self.arrays:
            array.current_stream = stream


class Torch:
    def __init__(self, torch):
        self.torch = torch
        self.move()

    def array_over(self, pool):
        return self.torch.zeros(pool.shape).cuda()

    def synchronize(self):
        self.torch.cuda.current_stream().synchronize()

    def move(self):
        (stream := self.torch.cuda.Stream()).wait_stream(self.torch.cuda.current_stream())
        self.torch.cuda.set_stream(stream)
        self.handle = stream.cuda_stream


def explore(machine, examples):
    examples = 20 if support.on_hardware else examples
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=40))


def test_every_blocking_result_matches_the_model():
    explore(Pool, 150)


def test_views_of_another_librarys_arrays_match_the_model():
    explore(lambda: ViewedPool(LikeCupy()), 80)


def test_views_of_torchs_tensors_match_the_model(torch):
    explore(lambda: ViewedPool(Torch(torch)), 80)
