# For Cython callers only.
