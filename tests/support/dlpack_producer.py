"""DLPack producers made field by field, for the descriptions that no real library would give."""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object

_NAMES = {}
_TENSORS = []  # they have no deleter, so they must outlive any consumer


class Managed(Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", c_void_p), ("flags", c_uint64)),
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


def capsule(address, name):
    name = _NAMES.setdefault(name, name)  # a capsule does not copy its name
    make = ctypes.PYFUNCTYPE(py_object, c_void_p, ctypes.c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
    return make(address, name, None)


def _numbers(values):
    return None if values is None else (c_int64 * 64)(*values)


class Producer:
    """float32 on device 0, unless `fields` say otherwise."""

    def __init__(self, address, shape, strides=None, **fields):
        usual = dict(major=1, data=address, device_type=2, ndim=len(shape or ()), code=2, bits=32, lanes=1)
        self.managed = Managed(shape=_numbers(shape), strides=_numbers(strides), **usual | fields)
        _TENSORS.append(self.managed)

    def __dlpack_device__(self):
        return self.managed.device_type, self.managed.device_id

    def __dlpack__(self, **options):
        return capsule(ctypes.addressof(self.managed), b"dltensor_versioned")


@ctypes.CFUNCTYPE(ctypes.c_int, py_object, POINTER(c_void_p))
def _export(producer, out):
    out[0] = ctypes.addressof(producer.managed)
    return 0


@ctypes.CFUNCTYPE(ctypes.c_int, c_int32, c_int32, POINTER(c_void_p))
def _current_stream(device_type, device_id, out):
    out[0] = None
    return 0


# The version, an older table, and five functions.
_TABLE = (c_uint64 * 7)(
    1 | 3 << 32, 0, 0, ctypes.cast(_export, c_void_p).value, 0, 0, ctypes.cast(_current_stream, c_void_p).value
)


class Exchanged(Producer):
    """It has the C exchange API."""

    __dlpack_c_exchange_api__ = capsule(ctypes.addressof(_TABLE), b"dlpack_exchange_api")

    def __dlpack__(self, **options):
        raise AssertionError("the slow way was taken")
