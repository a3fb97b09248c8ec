"""Create, use, close, drop and collect objects in any order, against the simulator's counts."""

import contextlib
import gc

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import add_neff, axpy_kernel, filled

import accelrt
from accelrt import cublas, cuda, cudnn, cufile, neuron, testing

SHAPE = (1, 1, 2, 2)


def captured(stream, x):
    with stream.capture() as graph:
        x.fill_async(1, stream)
    return graph


def planned(file, x, blas, out):
    plan = accelrt.Plan()
    plan.read(file, x)
    plan.gemm(blas, x[0][0], x[0][0], out[0][0])
    return plan


# Kind -> what it is made from, how, and what the simulator calls its handle.
MAKERS = {
    "stream": ((), cuda.Stream, "stream"),
    "x": ((), lambda: filled(SHAPE, 1), "device memory"),
    "out": ((), lambda: filled(SHAPE, 1), "device memory"),
    "file": ((), lambda: cufile.File(__file__, device=0), "cuFile handle"),
    "kernel": ((), axpy_kernel, None),
    "model": ((), lambda: neuron.Model(add_neff("int32")), "Neuron model"),
    "event": (("stream",), cuda.Stream.record, "event"),
    "blas": (("stream",), cublas.Blas, "cuBLAS handle"),
    "dnn": (("stream",), cudnn.Dnn, "cuDNN dnn"),
    "conv": (("dnn", "x"), lambda dnn, x: dnn.conv2d(SHAPE, x.reshape(4)[:1].reshape(1, 1, 1, 1)), "cuDNN convolution"),
    "graph": (("stream", "x"), captured, "executable graph"),
    "call": (("model",), neuron.Model.bind, "Neuron tensor_set"),
    "tensor": (("call",), lambda call: call.outputs["sum"][:], "Neuron tensor"),
    "plan": (("file", "x", "blas", "out"), planned, None),
}
USES = [
    (("stream",), cuda.Stream.synchronize),
    (("stream",), cuda.Stream.query),
    (("stream", "event"), cuda.Stream.wait),
    (("out",), cuda.Array.numpy),
    (("out", "x", "stream"), cuda.copy_async),
    (("file", "x"), cufile.File.read),
    (("blas", "x", "out"), lambda blas, x, out: blas.gemm(x[0][0], x[0][0], out[0][0])),
    (("kernel", "stream", "x", "out"), lambda kernel, stream, x, out: kernel.launch(stream, 1, 4, 0, x, out, 4)),
    (("conv", "x", "out"), cudnn.Conv2d.run),
    (("graph", "stream"), cuda.Graph.launch),
    (("call",), neuron.Call.execute),
    (("model", "tensor"), lambda model, tensor: model.bind({"x": tensor}).execute()),
    (("tensor",), neuron.Tensor.numpy),
    (("plan",), accelrt.Plan.run),
]
picks = st.integers(0, 3)
kinds = st.sampled_from(list(MAKERS))


class Lifetimes(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.simulator, self.objects, self.any_closed = testing.start(), {kind: [] for kind in MAKERS}, False

    def some(self, kind, pick):
        if not self.objects[kind]:
            self.add(kind, pick)
        return self.objects[kind][pick % len(self.objects[kind])]

    def add(self, kind, pick):
        parents, make, _ = MAKERS[kind]
        self.objects[kind].append(make(*(self.some(parent, pick) for parent in parents)))

    def violations(self):
        """It orders no stream after another, so races are its own: test_stateful_order.py is about those."""
        return [line for line in self.simulator.violations if "a race on" not in line]

    def allowing_closed(self):
        return contextlib.suppress(*[accelrt.Closed] * self.any_closed)

    @rule(kind=kinds, pick=picks)
    def create(self, kind, pick):
        with self.allowing_closed():
            self.add(kind, pick)

    @rule(use=st.sampled_from(USES), pick=picks)
    def use(self, use, pick):
        with self.allowing_closed(), np.errstate(all="ignore"):
            arguments = [self.some(kind, pick) for kind in use[0]]
            use[1](*arguments)
            assert not any(argument.closed for argument in arguments)

    @rule(kind=kinds, pick=picks)
    def close(self, kind, pick):
        if self.objects[kind]:
            self.any_closed = True
            self.some(kind, pick).close()

    @rule(kind=kinds, pick=picks)
    def drop(self, kind, pick):
        if self.objects[kind]:
            self.objects[kind].remove(self.some(kind, pick))

    @rule()
    def collect(self):
        gc.collect()

    @invariant()
    def what_is_open_is_live(self):
        live = self.simulator.live
        for kind, (_, _, handle) in MAKERS.items():
            assert handle is None or live.get(handle, 0) >= sum(not each.closed for each in self.objects[kind])
        assert (self.violations(), self.simulator.context_depth) == ([], 0)

    def teardown(self):
        self.objects.clear()
        assert (self.simulator.leaks(), self.violations()) == ({}, [])
        self.simulator.reset()


@pytest.mark.simulator
def test_any_order_of_life_and_death():
    run_state_machine_as_test(Lifetimes, settings=settings(max_examples=120, stateful_step_count=50))
