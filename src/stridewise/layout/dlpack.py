"""What we need of dlpack.h."""

import ctypes
from typing import Any

HOST_DEVICES = 1, 3, 11  # the CPU, and its memory when CUDA or ROCm has pinned it
CUDA = 2
GPUS = CUDA, 13  # and CUDA's managed memory
UINT, BFLOAT = 1, 4
_FLAGS, _VERSIONED_HEADER = 24, 32  # offsets; a versioned tensor has its header first
_READ_ONLY, _IS_COPIED = 1, 2

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


def opened(capsule: Any) -> tuple[Tensor, bool]:
    """The tensor in a capsule, where it lies, and whether it takes writes."""
    name = _capsule_name(capsule)
    address, versioned = _capsule_pointer(capsule, name), name == b"dltensor_versioned"
    if not versioned and name != b"dltensor":
        raise BufferError("its __dlpack__ gave no unused DLPack tensor")
    if versioned and (major := ctypes.c_uint32.from_address(address).value) != 1:  # then no other field is known
        raise BufferError(f"it speaks DLPack {major}, and only version 1 is known")
    # The older protocol can't say whether writes are allowed, and JAX's are not. Writes to a copy would be lost.
    takes_writes = versioned and not ctypes.c_uint64.from_address(address + _FLAGS).value & (_READ_ONLY | _IS_COPIED)
    return Tensor.from_address(address + versioned * _VERSIONED_HEADER), takes_writes
