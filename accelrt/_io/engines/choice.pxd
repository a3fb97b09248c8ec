from accelrt._io.scheduler cimport Scheduler

# It serves File's own methods, and is open once a File has been made.
cdef Scheduler* default_scheduler

cdef str open_engine(Scheduler* scheduler, object depth, object engine)
cdef str open_default_scheduler()
