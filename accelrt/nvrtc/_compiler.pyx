"""One compile, from making the program to destroying it. No handle outlives the call."""

from accelrt._core cimport vendor
from accelrt._core.resource cimport NVRTC_RUNTIME, begin_long_call, end_long_call, gate_of
from accelrt._core.status cimport Status, check, exception_for, vendor_code
from accelrt.raw cimport nvrtcProgram, nvrtcResult

from accelrt.errors import CompileError


cdef extern from "<locale.h>" nogil:
    ctypedef void* locale_t
    locale_t uselocale(locale_t)

ctypedef Status (*Measure)(nvrtcProgram, size_t*) noexcept nogil
ctypedef Status (*Fetch)(nvrtcProgram, char*) noexcept nogil


cdef inline Status begin() noexcept nogil:
    return begin_long_call(gate_of(NVRTC_RUNTIME))


cdef inline Status end(Status result) noexcept nogil:
    return end_long_call(gate_of(NVRTC_RUNTIME), result)


def supported_archs():
    cdef int count = 0
    cdef Status status
    with nogil:
        status = begin() or end(vendor.nvrtcGetNumSupportedArchs(&count))
    check(status)
    cdef bytearray room = bytearray(count * sizeof(int))
    cdef int* architectures = <int*><char*>room
    with nogil:
        status = begin() or end(vendor.nvrtcGetSupportedArchs(architectures))
    check(status)
    return [architectures[index] for index in range(count)]


def error_string(int code):
    cdef const char* text
    with nogil:
        text = vendor.nvrtcGetErrorString(<nvrtcResult>code)
    return text.decode() if text != NULL else ""


cdef bytearray addresses_of(list texts):
    cdef bytearray table = bytearray(len(texts) * sizeof(char*))
    for index, text in enumerate(texts):
        (<const char**><char*>table)[index] = <bytes>text
    return table


cdef bytes output(nvrtcProgram program, Measure measure, Fetch fetch):
    cdef size_t size = 0
    cdef Status status
    with nogil:
        status = begin() or end(measure(program, &size))
    check(status)
    cdef bytearray room = bytearray(size)
    cdef char* target = room
    if size:
        with nogil:
            status = begin() or end(fetch(program, target))
    check(status)
    return bytes(room)


cdef Status compile_as_guest(nvrtcProgram program, int count, const char** flags) noexcept nogil:
    """NVRTC 12.4 leaves the thread in the C locale, which would make Python's default encoding ASCII."""
    cdef locale_t theirs = uselocale(<locale_t>NULL)
    cdef Status status = vendor.nvrtcCompileProgram(program, count, flags)
    uselocale(theirs)
    return status


cdef dict compile_program(nvrtcProgram program, list options, list expressions):
    """Returns the lowered names."""
    cdef bytearray option_table = addresses_of(options)
    cdef const char** flags = <const char**><char*>option_table
    cdef int count = len(options)
    cdef const char* text
    cdef const char* lowered = NULL
    cdef Status status
    for text in expressions:
        with nogil:
            status = begin() or end(vendor.nvrtcAddNameExpression(program, text))
        check(status)
    with nogil:
        status = begin() or end(compile_as_guest(program, count, flags))
    if vendor_code(status):
        error = exception_for(status)
        raise CompileError(error.function, error.code, error.name, log_of(program))
    check(status)
    names = {}
    for text in expressions:
        with nogil:
            status = begin() or end(vendor.nvrtcGetLoweredName(program, text, &lowered))
        check(status)
        names[text.decode("utf-8", "surrogateescape")] = lowered.decode()
    return names


cdef str log_of(nvrtcProgram program):
    log = output(program, <Measure>vendor.nvrtcGetProgramLogSize, <Fetch>vendor.nvrtcGetProgramLog)
    return log.rstrip(b"\0").decode("utf-8", "replace").strip()


def run(bytes source, bytes name, list options, list header_names, list headers, list expressions):
    cdef bytearray name_table = addresses_of(header_names), header_table = addresses_of(headers)
    cdef const char** names = <const char**><char*>name_table
    cdef const char** texts = <const char**><char*>header_table
    cdef const char* code = source
    cdef const char* title = name
    cdef int count = len(headers)
    cdef nvrtcProgram program = NULL
    cdef Status status
    try:
        with nogil:
            status = begin() or end(vendor.nvrtcCreateProgram(&program, code, title, count, texts, names))
        check(status)
        lowered = compile_program(program, options, expressions)
        return (
            output(program, <Measure>vendor.nvrtcGetPTXSize, <Fetch>vendor.nvrtcGetPTX).rstrip(b"\0"),
            output(program, <Measure>vendor.nvrtcGetCUBINSize, <Fetch>vendor.nvrtcGetCUBIN),
            output(program, <Measure>vendor.nvrtcGetLTOIRSize, <Fetch>vendor.nvrtcGetLTOIR),
            log_of(program),
            lowered,
        )
    finally:
        with nogil:
            if program != NULL and begin() == 0:
                end(vendor.nvrtcDestroyProgram(&program))
