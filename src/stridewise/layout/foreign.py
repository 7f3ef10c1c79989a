"""Other libraries' arrays as ndarrays on the same memory, through DLPack."""

import ctypes
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from stridewise.errors import Error

# From dlpack.h.
_HOST_DEVICES = 1, 3, 11  # the CPU, and its memory when CUDA or ROCm has pinned it
_TYPE_CODE, _FLAGS, _VERSIONED_HEADER = 20, 24, 32  # offsets; a versioned tensor has its header first
_IS_COPIED = 2
_BFLOAT, _UINT = 4, 1

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_type_slot = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
_GET_BUFFER = 1  # Py_bf_getbuffer


def is_foreign(thing: Any) -> bool:
    """Whether it stands for a plain ndarray. Other subclasses than memmap have rules of their own, as pandas has."""
    cls: type = type(thing)
    return _exports_arrays(cls)


@lru_cache(256)
def _exports_arrays(cls: Any) -> bool:
    if issubclass(cls, np.ndarray | np.generic | bytes):
        return cls is np.memmap
    return hasattr(cls, "__dlpack__")


def is_buffer(thing: Any) -> bool:
    """Whether it has the buffer protocol, like a `bytearray`. It keeps its own behaviour until NumPy is given it."""
    cls = type(thing)
    return not issubclass(cls, np.ndarray | np.generic | bytes) and bool(_type_slot(cls, _GET_BUFFER))


def counts_writes(thing: Any) -> bool:
    """PyTorch's autograd relies on a tensor's version to notice that what it saved has changed."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(thing, torch.Tensor)


def count_write(tensor: Any) -> None:
    if not tensor.is_inference():  # which has no version
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def as_ndarray(thing: Any) -> Any:
    """The ndarray for something that `is_foreign`. Nothing is copied, so a write to one shows in the other."""
    try:
        if isinstance(thing, np.ndarray):
            return thing.view(np.ndarray)
        return _from_dlpack(thing)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"this {type(thing).__name__} can't be read as an array: {error}") from None


def _from_dlpack(tensor: Any) -> Any:
    if getattr(tensor, "requires_grad", False):
        raise BufferError("it requires grad, and compiled code computes no gradients; pass tensor.detach()")
    if hasattr(tensor, "is_neg") and tensor.is_neg():  # PyTorch would export it without the sign
        raise BufferError("its negation is pending; pass tensor.resolve_neg()")
    if (device := tensor.__dlpack_device__()[0]) not in _HOST_DEVICES:
        raise BufferError(f"it is on a GPU or another device (DLPack type {int(device)}); copy it to the CPU first")
    export = _Export(tensor)
    try:
        array = np.from_dlpack(export)
    finally:
        if export.bfloat_code is not None:  # the struct is the exporter's, which may hand it out again
            export.bfloat_code.value = _BFLOAT
    if not export.takes_writes:
        array.flags.writeable = False
    if export.bfloat_code is not None:
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


class _Export:
    """Passes a tensor on to NumPy, with bfloat16, which NumPy would refuse, labelled as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.bfloat_code: ctypes.c_uint8 | None = None

    def __dlpack__(self, /, **options: Any) -> Any:
        self._capsule = capsule = self._tensor.__dlpack__(**options)  # keeps the struct, should NumPy refuse it
        name = _capsule_name(capsule)
        address, versioned = _capsule_pointer(capsule, name), name == b"dltensor_versioned"
        if not versioned and name != b"dltensor":
            raise BufferError("its __dlpack__ gave no unused DLPack tensor")
        if versioned and (major := ctypes.c_uint32.from_address(address).value) != 1:  # then no other field is known
            raise BufferError(f"it speaks DLPack {major}, and only version 1 is known")
        # The older protocol can't say whether writes are allowed, and JAX's are not. Writes to a copy would be lost.
        self.takes_writes = versioned and not ctypes.c_uint64.from_address(address + _FLAGS).value & _IS_COPIED
        code = ctypes.c_uint8.from_address(address + versioned * _VERSIONED_HEADER + _TYPE_CODE)
        if code.value == _BFLOAT:
            self.bfloat_code, code.value = code, _UINT
        return capsule
