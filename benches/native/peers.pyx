# distutils: language = c++
"""cuda.bindings' Cython API, in the same loop as floors.raw_loop."""

from cuda.bindings cimport cycufile, cydriver


def cydriver_loop(long times):
    with nogil:
        for _ in range(times):
            cydriver.cuStreamSynchronize(NULL)


def cycufile_loop(long times):
    with nogil:
        for _ in range(times):
            cycufile.cuFileRead(NULL, NULL, 1, 0, 0)
