from enum import IntEnum

class Math(IntEnum):
    FP32 = 0
    TF32 = 3
