# The steps of a plan that compute.

cimport cython
from libc.stdint cimport uintptr_t

from accelrt._core.resource cimport is_open, pass_gate
from accelrt._core.status cimport CLOSED, Status, refused
from accelrt.cuda._call cimport Call, run_call
from accelrt.cuda._graph cimport Contents, Graph, graph_launch
from accelrt.cuda._memory cimport refuse_moved as refuse_moved_array
from accelrt.cuda._stream cimport Stream
from accelrt.neuron._call cimport Call as NeuronCall
from accelrt.neuron._call cimport CallState as NeuronCallState
from accelrt.neuron._call cimport execute_entered


@cython.final
@cython.internal
cdef class CallStep(Step):
    cdef Call call

    cdef Status run(self, Progress* progress) noexcept nogil:
        return run_call(&self.call.state) if is_open(&self.call.state.resource) else refused(CLOSED)


cdef Step call_step(Call call):
    cdef CallStep step = CallStep.__new__(CallStep)
    step.label, step.call, step.stream = call.label, call, call.stream
    for memory, address, extent, written in call.accesses():
        step.accesses.append(new_access(None, memory, <char*><uintptr_t>address, extent, written))
    return step


@cython.final
@cython.internal
cdef class GraphStep(Step):
    cdef Graph graph
    cdef Contents contents

    cdef Status run(self, Progress* progress) noexcept nogil:
        return graph_launch(&self.graph.state, self.stream.state, self.contents.number)

    cdef bint follow_updates(self) except -1:
        if self.contents is None or not self.graph.closed:
            self.contents = self.graph.contents_for(self.stream.state)
            # A graph does not remember which of them it only reads.
            self.accesses = [whole_access(memory) for memory in self.contents.bundle.memories]
        return True


cdef Step graph_step(Graph graph, Stream stream):
    cdef GraphStep step = GraphStep.__new__(GraphStep)
    graph.require_open()
    step.label, step.graph, step.stream = "launch of a graph", graph, stream
    step.follow_updates()
    if step.contents.bundle.has_moved():
        refuse_moved_array()
    return step


@cython.final
@cython.internal
cdef class NeuronStep(Step):
    cdef NeuronCall call

    cdef Status run(self, Progress* progress) noexcept nogil:
        cdef NeuronCallState* call = <NeuronCallState*>self.claim
        return (pass_gate(self.claim.gate) or execute_entered(call)) if is_open(self.claim) else refused(CLOSED)

    cdef object failure(self, Status status):
        return self.call.failure(status)


cdef Step neuron_step(NeuronCall call):
    cdef NeuronStep step = NeuronStep.__new__(NeuronStep)
    call.require_open()
    step.label, step.call, step.claim = "execute", call, &call.state.resource
    return step
