cdef str plain_mode(str mode)
cdef int open_in_mode(object path, str mode) except -1
cdef int open_direct(object path, str mode, int beside) except -1
cdef int reopen_direct(object path, str mode, int descriptor) except -1
cdef int empty_if_regular(object path, str mode, int descriptor) except -1
cdef object named(object error, object path)
