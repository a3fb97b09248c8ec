# distutils: language = c++
"""cuda.bindings' Cython API, in the same loop as floors.raw_loop."""

from cuda.bindings cimport cydriver


def cydriver_loop(long times):
    with nogil:
        for _ in range(times):
            cydriver.cuStreamSynchronize(NULL)
