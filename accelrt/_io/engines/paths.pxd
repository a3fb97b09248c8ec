from accelrt._io.state cimport Claims, Engine

cdef Engine paths_engine


# A job that writes paths has claims. Whoever made it calls this at the end, whatever start_job returned.
cdef void withdraw_all(Claims* claims) noexcept nogil
