"""Other libraries' arrays as ndarrays on the same memory, through DLPack."""

import ctypes
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from stridewise.errors import Error
from stridewise.layout import device, dlpack

ON_A_GPU = 'it is on a GPU; compile with backend="cuda", or copy it to the CPU first'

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


def is_on_gpu(thing: Any) -> bool:
    return is_foreign(thing) and thing.__dlpack_device__()[0] in dlpack.GPUS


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
    return as_operand(thing, gpu=False)


def as_operand(thing: Any, gpu: bool = True) -> Any:
    """The same for compiled code, which can also take a `DeviceArray`."""
    try:
        if isinstance(thing, np.ndarray):
            return thing.view(np.ndarray)
        return _from_dlpack(thing, gpu)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"this {type(thing).__name__} can't be read as an array: {error}") from None


def _from_dlpack(tensor: Any, gpu: bool) -> Any:
    if getattr(tensor, "requires_grad", False):
        raise BufferError("it requires grad, and compiled code computes no gradients; pass tensor.detach()")
    if hasattr(tensor, "is_neg") and tensor.is_neg():  # PyTorch would export it without the sign
        raise BufferError("its negation is pending; pass tensor.resolve_neg()")
    if (place := tensor.__dlpack_device__()[0]) in dlpack.GPUS:
        if not gpu:
            raise BufferError(ON_A_GPU)
        return device.from_dlpack(tensor)
    if place not in dlpack.HOST_DEVICES:
        raise BufferError(f"it is on a GPU or another device (DLPack type {int(place)}); copy it to the CPU first")
    export = _Export(tensor)
    try:
        array = np.from_dlpack(export)
    finally:
        if export.relabelled is not None:  # the struct is the exporter's, which may hand it out again
            export.relabelled.code = dlpack.BFLOAT
    if not export.takes_writes:
        array.flags.writeable = False
    if export.relabelled is not None:
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


class _Export:
    """Passes a tensor on to NumPy, with bfloat16, which NumPy would refuse, labelled as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.relabelled: dlpack.Tensor | None = None

    def __dlpack__(self, /, **options: Any) -> Any:
        self._capsule = capsule = self._tensor.__dlpack__(**options)  # keeps the struct, should NumPy refuse it
        struct, self.takes_writes = dlpack.opened(capsule)
        if struct.code == dlpack.BFLOAT:
            self.relabelled, struct.code = struct, dlpack.UINT
        return capsule
