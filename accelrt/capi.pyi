# For Cython and C callers only: see capi.pxd and include/accelrt.h.
