# The values are cuBLAS's own.
cdef enum:
    MATH_FP32 = 0
    MATH_TF32 = 3

cdef object FP32, TF32


cdef inline int as_math(object math) except -1:
    if math is FP32:
        return MATH_FP32
    if math is TF32:
        return MATH_TF32
    raise TypeError(f"math must be Math.FP32 or Math.TF32, not {math!r}")
