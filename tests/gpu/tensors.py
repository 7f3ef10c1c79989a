"""A small array library on the GPU, which speaks DLPack as PyTorch does. It does its work on a stream of its own."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import byte_bounds

from stridewise.backends.cuda import driver
from stridewise.backends.cuda.driver import call

CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class Managed(ctypes.Structure):
    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", Deleter), ("flags", c_uint64)),
        *(("data", c_size_t), ("device_type", c_int32), ("device", c_int32), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


def _api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_capsule = _api("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
_pointer = _api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_rename = _api("PyCapsule_SetName", c_int32, ctypes.py_object, c_char_p)
_streams = {}


def own_stream(gpu):
    if (device := driver.device(gpu)) not in _streams:
        with device.current():
            _streams[device] = call("cuStreamCreate", driver.bindings().CUstream_flags.CU_STREAM_NON_BLOCKING)
    return _streams[device]


class Tensor:
    def __init__(self, address, dtype, shape, strides, gpu, owner, writeable=True):
        self.address, self.dtype, self.shape, self.strides = address, dtype, tuple(shape), tuple(strides)
        self.gpu, self.owner, self.writeable, self._exports = gpu, owner, writeable, []

    def view(self, change):
        """The tensor for what a function such as ``lambda x: x.T`` makes of an ndarray with this layout."""
        ours = np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), self.shape, self.strides)
        new = change(ours)
        offset = new.ctypes.data - ours.ctypes.data
        return Tensor(self.address + offset, self.dtype, new.shape, new.strides, self.gpu, self.owner)

    def start_reading(self):
        """Put a copy to the host on the stream. Returns the ndarray that it will fill."""
        low = sum(min((n - 1) * s, 0) for n, s in zip(self.shape, self.strides))
        high = sum(max((n - 1) * s, 0) for n, s in zip(self.shape, self.strides)) + self.dtype.itemsize
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        raw = np.empty(high - low, np.uint8)
        with driver.device(self.gpu).current():
            call("cuMemcpyDtoHAsync", raw.ctypes.data, self.address + low, raw.size, own_stream(self.gpu))
        return np.ndarray(self.shape, self.dtype, raw, -low, self.strides)

    def numpy(self):
        array = self.start_reading()
        synchronize(self.gpu)
        return array

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream, max_version):
        with driver.device(self.gpu).current():
            call("cuEventRecord", event := call("cuEventCreate", 0), own_stream(self.gpu))
            call("cuStreamWaitEvent", stream, event, 0)
            call("cuEventDestroy", event)
        size, rank = self.dtype.itemsize, len(self.shape)
        shape, steps = (c_int64 * rank)(*self.shape), (c_int64 * rank)(*(s // size for s in self.strides))
        flags, type_ = int(not self.writeable), (CODES[self.dtype.kind], 8 * size, 1)
        managed = Managed(1, 0, None, Deleter(), flags, self.address, 2, self.gpu, rank, *type_, shape, steps, 0)
        self._exports.append(managed)
        return _new_capsule(ctypes.addressof(managed), NAME, None)


class _Borrowed:
    def __init__(self, managed):
        self._managed, self._address = managed, ctypes.addressof(managed)

    def __del__(self):
        self._managed.deleter(self._address)


def from_dlpack(array):
    kind, gpu = array.__dlpack_device__()
    capsule = array.__dlpack__(stream=int(own_stream(gpu)), max_version=(1, 0))
    t = Managed.from_address(_pointer(capsule, NAME))
    _rename(capsule, USED)
    assert (kind, t.device_type, t.device, t.lanes) == (2, 2, gpu, 1)
    letter = next(letter for letter, code in CODES.items() if code == t.code)
    dtype = np.dtype(ml_dtypes.bfloat16 if letter == "V" else f"{letter}{t.bits // 8}")
    shape = t.shape[: t.ndim] if t.ndim else ()
    strides = [step * dtype.itemsize for step in t.strides[: t.ndim]] if t.strides else np.empty(shape, dtype).strides
    return Tensor(t.data + t.byte_offset, dtype, shape, strides, gpu, _Borrowed(t))


def tensor(array, gpu=0):
    """A copy with the same strides. It is only on its way there when this returns."""
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    raw = np.frombuffer(ctypes.string_at(low, high - low) + b"\0", np.uint8)
    with driver.device(gpu).current():
        address = int(call("cuMemAllocAsync", max(high - low, 1), own_stream(gpu)))
        call("cuMemcpyHtoDAsync", address, raw.ctypes.data, high - low, own_stream(gpu))
    _staged.append(raw)
    start = address + array.ctypes.data - low
    return Tensor(start, array.dtype, array.shape, array.strides, gpu, None, array.flags.writeable)


_staged = []  # what copies that may still be on a stream read from


def synchronize(gpu=0):
    with driver.device(gpu).current():
        call("cuStreamSynchronize", own_stream(gpu))
