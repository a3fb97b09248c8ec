"""What executing a Neuron model costs."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import null_libraries
from harness import statement, timed

import accelrt
from accelrt import neuron

LOOP = 1_000_000
REBUILD = """
allocate(inputs); allocate(outputs)
add(1, b"x", 1); add(1, b"y", 1); add(1, b"output0", 1)
execute(1, 1, 1)
destroy(inputs); destroy(outputs)
"""


def test_execute(compare, floors):
    call = neuron.Model(b"null").bind()
    plan = accelrt.Plan()
    plan.execute(call)
    nrt, pointer = null_libraries.library("nrt"), ctypes.c_void_p
    nrt.nrt_execute.argtypes = [pointer] * 3
    nrt.nrt_add_tensor_to_tensor_set.argtypes = [pointer, ctypes.c_char_p, pointer]
    names = {"execute": nrt.nrt_execute, "add": nrt.nrt_add_tensor_to_tensor_set}
    names |= {"allocate": nrt.nrt_allocate_tensor_set, "destroy": nrt.nrt_destroy_tensor_set}
    names |= {"inputs": ctypes.byref(pointer()), "outputs": ctypes.byref(pointer())}
    contenders = {
        "accelrt": statement("call.execute()", {"call": call}),
        "floor": statement("floor.call()", {"floor": floors.Floor(null_libraries.address("nrt", "nrt_execute"))}),
        "ctypes with reused sets": statement("execute(1, 1, 1)", names),
        "ctypes, rebuilding both sets": statement(REBUILD, names, 2000),
        "plan step": timed(lambda: plan.run(LOOP), LOOP),
        "C loop": timed(lambda: floors.execute_loop(LOOP), LOOP),
    }
    result = compare("call.execute() [null]", contenders)
    result.within("accelrt", "floor", 1.5)
    result.faster("accelrt", "ctypes with reused sets", 4)
    result.faster("plan step", "accelrt", 5)


def test_two_threads(compare):
    model = neuron.Model(b"null")
    calls = [model.bind(), model.bind()]

    def execute(call):
        for _ in range(100):
            call.execute()

    with ThreadPoolExecutor(2) as threads:
        contenders = {
            "two threads": timed(lambda: list(threads.map(execute, calls)), 200),
            "one thread": timed(lambda: list(threads.map(execute, calls[:1])), 100),
        }
        null_libraries.setting("nrt", "null_execute_microseconds").value = 1000
        result = compare("an execute that sleeps 1 ms", contenders, "us", 7)
        null_libraries.setting("nrt", "null_execute_microseconds").value = 0
    result.faster("two threads", "one thread", 1.9)
