# For Cython callers only: see raw.pxd.
