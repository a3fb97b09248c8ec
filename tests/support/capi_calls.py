"""Call what accelrt.capi and accelrt.raw export, as a compiled module would."""

import ctypes
import re

from support import ROOT

_TYPES = {"int": ctypes.c_int, "unsigned int": ctypes.c_uint, "int64_t": ctypes.c_int64, "float": ctypes.c_float}
_TYPES |= {"object": ctypes.py_object, "void": None}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def signature_of(capsule):
    return _name_of(capsule).decode()


def address_of(capsule):
    return _pointer_of(capsule, _name_of(capsule))


def capi_source():
    return re.sub(r" *#.*", "", (ROOT / "accelrt/capi.pxd").read_text())


def declarations():
    """Name -> (result, parameter types, what follows them), from capi.pxd."""
    return {
        name: (result, [" ".join(parameter.split()[:-1]) for parameter in parameters.split(",") if parameter], clause)
        for result, name, parameters, clause in re.findall(r"cdef ([\w*]+) (\w+)\(([^)]*)\) (.*)", capi_source())
    }


def __getattr__(name):
    from accelrt import capi

    if name not in capi.__pyx_capi__:
        raise AttributeError(name)
    result, parameters, clause = declarations()[name]
    kind = ctypes.CFUNCTYPE if "nogil" in clause else ctypes.PYFUNCTYPE
    return kind(*(_TYPES.get(each, ctypes.c_void_p) for each in (result, *parameters)))(
        address_of(capi.__pyx_capi__[name])
    )
