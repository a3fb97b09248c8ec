from accelrt.cublas import Blas
from accelrt.cublaslt._linear import Linear

def prepare(
    blas: Blas,
    x_shape: object,
    weight: object,
    bias: object,
    activation: object,
    out_dtype: object,
    scales: object,
    x_dtype: object,
    math: object,
) -> Linear: ...
