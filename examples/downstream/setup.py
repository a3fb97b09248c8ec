from Cython.Build import cythonize
from setuptools import Extension, setup

import accelrt

setup(
    ext_modules=[
        *cythonize("downstream/loops.pyx", language_level=3, compiler_directives={"freethreading_compatible": True}),
        Extension("downstream.from_c", ["downstream/from_c.c"], include_dirs=[accelrt.get_include()]),
    ]
)
