"""dlopen, dlsym and the table of function pointers."""

from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlerror, dlopen, dlsym

from os import fsdecode, fsencode


cdef extern from "<link.h>":
    struct link_map:
        char* l_name

cdef extern from "<dlfcn.h>" nogil:
    enum:
        RTLD_NOLOAD
        RTLD_DI_LINKMAP
        RTLD_DI_SERINFO
        RTLD_DI_SERINFOSIZE
    ctypedef struct Dl_serpath:
        char* dls_name
    ctypedef struct Dl_serinfo:
        size_t dls_size
        unsigned int dls_cnt
        Dl_serpath* dls_serpath
    int dlinfo(void* handle, int request, void* info)


def open_library(str name, bint already_loaded=False):
    """The handle of a shared library, which is never closed. OSError carries the dynamic loader's message."""
    cdef bytes encoded = fsencode(name)
    cdef const char* path = encoded
    cdef const char* message
    cdef void* handle
    with nogil:
        handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | (RTLD_NOLOAD if already_loaded else 0))
        message = dlerror()
    if handle == NULL:
        raise OSError(fsdecode(message) if message != NULL else "not in the process")
    return <uintptr_t>handle


def find_symbol(uintptr_t handle, str name):
    """The address of a symbol, or 0."""
    cdef bytes encoded = name.encode()
    cdef const char* symbol = encoded
    cdef void* address
    with nogil:
        address = dlsym(<void*>handle, symbol)
    return <uintptr_t>address


def library_path(uintptr_t handle):
    cdef link_map* entry
    if dlinfo(<void*>handle, RTLD_DI_LINKMAP, &entry) != 0:
        raise OSError(fsdecode(dlerror()))
    return fsdecode(entry.l_name)


def search_folders():
    """Where the dynamic loader looks for a bare name, apart from its cache."""
    cdef void* program = dlopen(NULL, RTLD_NOW)
    cdef Dl_serinfo sizes
    if dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0:
        return []
    cdef Dl_serinfo* info = <Dl_serinfo*>malloc(sizes.dls_size)
    if info == NULL:
        raise MemoryError
    try:
        info.dls_size, info.dls_cnt = sizes.dls_size, sizes.dls_cnt
        dlinfo(program, RTLD_DI_SERINFO, info)
        return [fsdecode(info.dls_serpath[i].dls_name) for i in range(info.dls_cnt)]
    finally:
        free(info)


def fill_slot(unsigned int slot, uintptr_t address):
    if slot >= SLOT_COUNT:
        raise IndexError(slot)
    slots[slot] = <void*>address
