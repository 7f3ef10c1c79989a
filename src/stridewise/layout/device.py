"""Arrays in a GPU's memory, and their way in and out through DLPack."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn, cast

import numpy as np

from stridewise.errors import Error
from stridewise.layout import dlpack
from stridewise.layout.dtypes import U16, DType

STREAM = 1  # CUDA's legacy default stream, on which all of our work runs; DLPack and the driver both number it so
_CODES = {"i": 0, "u": 1, "f": 2, "bfloat16": dlpack.BFLOAT, "c": 5, "b": 6}
_ALL_MEMORY: Any = (ctypes.c_char * sys.maxsize).from_address(1)  # to give NumPy an address that it will not check
_NOWHERE = 256  # stands for the null address of an empty array


class DeviceArray(np.ndarray[Any, Any]):
    """The dtype, shape, strides and address of an array on a GPU, where guards look for an ndarray's.

    The host can't read its elements. It stays inside a compiled call, and the caller sees only what was `given`.
    """

    gpu: int
    owner: object  # keeps the memory
    given: Any = None  # the caller's own object, if it came from one

    @staticmethod
    def at(address: int, dtype: DType, shape: Sequence[int], strides: Any, gpu: int, owner: object) -> DeviceArray:
        array = DeviceArray(shape, dtype, _ALL_MEMORY, (address or _NOWHERE) - 1, strides)
        array.gpu, array.owner = gpu, owner
        return array

    @property
    def address(self) -> int:
        return int(self.__array_interface__["data"][0])

    def window(self, offset: int, dtype: DType, shape: Sequence[int], strides: Sequence[int]) -> DeviceArray:
        return DeviceArray.at(self.address + offset, dtype, shape, strides, self.gpu, self.owner)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on a GPU>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Error("the elements of an array on a GPU can't be read here")

    __str__ = __repr__
    __array_ufunc__ = __array_function__ = __getitem__ = __iter__ = __bool__ = __dlpack__ = _refuse


class Offer:
    """What another library's `from_dlpack` is given. It is no ndarray, so none can mistake it for host memory."""

    def __init__(self, array: DeviceArray) -> None:
        self._array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._array.gpu

    def __dlpack__(
        self, /, *, max_version: Any = None, dl_device: Any = None, copy: Any = None, stream: Any = None
    ) -> Any:
        """NumPy makes the capsule, and we correct its device and type.

        The consumer's `stream` needs nothing more: every stream is made to wait for a call's work when the call ends.
        """
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this array is given only where it lies")
        array, dtype = self._array, self._array.dtype
        code = _CODES.get(dtype.name, _CODES.get(dtype.kind))
        if code is None or not dtype.isnative:
            raise BufferError(f"DLPack has no type for {dtype}")
        plain = array.window(0, U16 if code == dlpack.BFLOAT else dtype, array.shape, array.strides)
        capsule = np.ndarray.__dlpack__(plain, max_version=max_version)
        tensor, _ = dlpack.opened(capsule)
        tensor.device_type, tensor.device, tensor.code = dlpack.CUDA, array.gpu, code
        return capsule


def from_dlpack(given: Any) -> DeviceArray:
    """Its library orders our stream after its own work. The capsule stays unused, and so frees its tensor itself."""
    try:
        capsule = given.__dlpack__(stream=STREAM, max_version=(1, 0))
    except TypeError:  # from before DLPack 1
        capsule = given.__dlpack__(stream=STREAM)
    tensor, takes_writes = dlpack.opened(capsule)
    dtype = _dtype(tensor.code, tensor.bits, tensor.lanes)
    shape = tensor.shape[: tensor.rank] if tensor.rank else ()
    strides = [step * dtype.itemsize for step in tensor.strides[: tensor.rank]] if tensor.strides else None
    array = DeviceArray.at((tensor.data or 0) + tensor.offset, dtype, shape, strides, tensor.device, capsule)
    array.given = given
    array.setflags(write=takes_writes)
    return array


@cache
def _dtype(code: int, bits: int, lanes: int) -> DType:
    if (code, bits, lanes) == (dlpack.BFLOAT, 16, 1):
        import ml_dtypes

        return cast(DType, np.dtype(ml_dtypes.bfloat16))
    letter = next((letter for letter, each in _CODES.items() if each == code and len(letter) == 1), None)
    if letter is None or lanes != 1 or bits % 8:
        raise BufferError(f"its type is not one of NumPy's (DLPack code {code}, {bits} bits, {lanes} lanes)")
    return np.dtype(f"{letter}{bits // 8}")


def handed_to(library_of: Any, array: DeviceArray) -> Any:
    """The array, in the same library as another one."""
    if hasattr(library_of, "__array_namespace__"):
        return library_of.__array_namespace__().from_dlpack(Offer(array))
    for cls in type(library_of).__mro__:
        if hasattr(package := sys.modules.get(cls.__module__.partition(".")[0]), "from_dlpack"):
            return package.from_dlpack(Offer(array))  # type: ignore[union-attr]
    raise Error(f"results can't be given as a {type(library_of).__name__}: its library has no from_dlpack")
