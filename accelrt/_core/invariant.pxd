# A debug build, which is one with -O0 or a sanitizer, aborts where an invariant fails. Others do not evaluate it.

cdef extern from * nogil:
    """
    #ifdef ACCELRT_DEBUG
    #include <stdio.h>
    #define accelrt_invariant(holds) \\
        ((holds) ? (void)0 : (fprintf(stderr, "accelrt: an invariant failed in %s\\n", __func__), abort()))
    #else
    #define accelrt_invariant(holds) ((void)0)
    #endif
    """
    void invariant "accelrt_invariant" (bint holds)
