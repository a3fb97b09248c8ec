"""The math mode that cuBLAS and cuDNN share."""

from enum import IntEnum

Math = IntEnum("Math", {"FP32": MATH_FP32, "TF32": MATH_TF32}, module=__name__)
Math.__doc__ = "How float32 is multiplied: in full precision, or on tensor cores with a 10-bit mantissa."
FP32, TF32 = Math.FP32, Math.TF32
