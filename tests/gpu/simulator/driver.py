"""A stand-in for `cuda.bindings.driver`. Its types are the real ones, and each call must suit the real function.

Work is put off until something waits for it, and then only what was ordered before it runs. So a missing wait
between streams gives stale data, or a use after free, every time.
"""

import ctypes
import inspect
import itertools
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache
from unittest import mock

import numpy as np
from cuda.bindings import driver as real

from simulator import Fault
from simulator.machine import Kernel
from simulator.memory import GlobalMemory
from stridewise.backends.cuda import driver as ours

OK = real.CUresult.CUDA_SUCCESS
_handles = itertools.count(0x1000, 16)  # never used twice, so one from an earlier stand-in is refused
_checked = set()
_WITHOUT_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuGetError", "cuCtxPush")


@cache
def has_real_driver():
    try:
        real.cuDriverGetVersion()
    except RuntimeError:
        return False
    return True


class Refused(Exception):
    """A call that the driver answers with this status."""


class Task:
    def __init__(self, work, after):
        self.work, self.after = work, [task for task in after if task]

    def finish(self):
        pending = [self]
        while pending:
            if pending[-1].after:
                pending.append(pending[-1].after.pop())
            else:
                task = pending.pop()
                work, task.work = task.work, None
                if work:
                    work()


class Driver:
    def __init__(self, devices=2, capacity=1 << 31, version=12080, capability=(8, 0)):
        self.devices, self.capacity, self.version, self.capability = devices, capacity, version, capability
        self.memory, self.traffic, self.calls = GlobalMemory(), None, Counter()
        self.live = {}  # bytes, by address
        self.modules = {}  # PTX, by handle
        self._objects = {}
        self._last, self._fence = {}, None  # each stream's latest task, and the one that all must follow
        self._local, self._lock = threading.local(), threading.RLock()

    def __getattr__(self, name):
        if not name.startswith("cu") or name == "cuuint64_t":
            return getattr(real, name)
        function = getattr(Driver, f"_{name[2:]}")

        def call(*args):
            self._check_signature(name, args)
            self.calls[name] += 1
            if not (name.startswith(_WITHOUT_CONTEXT) or self._contexts):
                return real.CUresult.CUDA_ERROR_INVALID_CONTEXT, None
            try:
                with self._lock:
                    result = function(self, *args)
            except Refused as refusal:
                return getattr(real.CUresult, f"CUDA_ERROR_{refusal}"), None
            return (OK,) if result is None else (OK, result)

        return call

    def _check_signature(self, name, args):
        """With no driver, a real function converts its arguments, and only then fails to find the library."""
        if (key := (name, *map(type, args))) not in _checked:
            inspect.signature(getattr(real, name)).bind(*args)
            if not has_real_driver():
                with suppress(RuntimeError):
                    getattr(real, name)(*args)
            _checked.add(key)

    @property
    def _contexts(self):
        return vars(self._local).setdefault("contexts", [])

    def _new(self, kind, thing=None):
        self._objects[handle := next(_handles)] = thing
        return kind(handle)

    def _get(self, handle):
        if int(handle) not in self._objects:
            raise Refused("INVALID_HANDLE")
        return self._objects[int(handle)]

    def _enqueue(self, stream, work=None, after=None):
        if int(stream) != real.CU_STREAM_LEGACY:
            self._get(stream)
        self._last[int(stream)] = task = Task(work, [self._last.get(int(stream)), self._fence, after])
        return task

    def drain(self):
        Task(None, list(self._last.values())).finish()

    # Devices and contexts

    def _Init(self, flags):
        if not self.devices:
            raise Refused("NO_DEVICE")

    def _GetErrorString(self, status):
        return status.name.removeprefix("CUDA_ERROR_").replace("_", " ").lower().encode()

    def _DriverGetVersion(self):
        return self.version

    def _DeviceGetCount(self):
        return self.devices

    def _DeviceGet(self, number):
        if number >= self.devices:
            raise Refused("INVALID_DEVICE")
        return real.CUdevice(number)

    def _DeviceGetName(self, length, device):
        return b"simulator\0".ljust(length)

    def _DeviceGetAttribute(self, attribute, device):
        return dict(zip(("MAJOR", "MINOR"), self.capability))[attribute.name.rpartition("COMPUTE_CAPABILITY_")[2]]

    def _DevicePrimaryCtxRetain(self, device):
        return self._new(real.CUcontext)

    def _CtxPushCurrent(self, context):
        self._get(context)
        self._contexts.append(context)

    def _CtxPopCurrent(self):
        return self._contexts.pop()

    # Streams and events

    def _StreamCreate(self, flags):
        assert flags == real.CUstream_flags.CU_STREAM_NON_BLOCKING, "the default stream's own ordering is not modelled"
        return self._new(real.CUstream)

    def _StreamSynchronize(self, stream):
        self._enqueue(stream).finish()

    def _StreamWaitEvent(self, stream, event, flags):
        self._enqueue(stream, after=self._get(event))

    def _EventCreate(self, flags):
        return self._new(real.CUevent)

    def _EventDestroy(self, event):
        self._get(event)
        del self._objects[int(event)]

    def _EventRecord(self, event, stream):
        self._get(event)
        self._objects[int(event)] = self._enqueue(stream)

    def _EventSynchronize(self, event):
        self._get(event).finish()

    def _EventElapsedTime(self, start, stop):
        if self._get(stop).after:
            raise Refused("NOT_READY")
        return 1.0  # the simulator has no clock

    def _CtxRecordEvent(self, context, event):
        self._get(event)
        self._objects[int(event)] = Task(None, self._last.values())

    def _CtxWaitEvent(self, context, event):
        self._fence = Task(None, [self._fence, self._get(event)])

    # Memory

    def _MemPoolCreate(self, properties):
        assert properties.allocType == real.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        assert properties.location.type == real.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        return self._new(real.CUmemoryPool)

    def _MemPoolSetAttribute(self, pool, attribute, value):
        self._get(pool)

    def _MemAllocFromPoolAsync(self, nbytes, pool, stream):
        self._get(pool)
        return self._MemAllocAsync(nbytes, stream)

    def _MemAllocAsync(self, nbytes, stream):
        if nbytes + sum(self.live.values()) > self.capacity:
            raise Refused("OUT_OF_MEMORY")
        self.live[address := self.memory.reserve(nbytes)] = nbytes
        self._enqueue(stream, lambda: self.memory.map(address, nbytes))
        return real.CUdeviceptr(address)

    def _MemFreeAsync(self, address, stream):
        if self.live.pop(int(address), None) is None:
            raise Fault("a free of memory that is not allocated")
        self._enqueue(stream, lambda: self.memory.unmap(int(address)))

    def _bytes(self, address, nbytes):
        buffer, start = self.memory.find(int(address), int(address) + nbytes)
        place = slice(int(address) - start, int(address) - start + nbytes)
        return buffer.data[place], buffer.written[place]

    def _MemcpyHtoDAsync(self, target, source, nbytes, stream):
        def copy():
            data, written = self._bytes(target, nbytes)
            ctypes.memmove(data.ctypes.data, source, nbytes)
            written[:] = True

        self._enqueue(stream, copy)

    def _MemcpyDtoHAsync(self, target, source, nbytes, stream):
        self._enqueue(stream, lambda: ctypes.memmove(target, self._bytes(source, nbytes)[0].ctypes.data, nbytes))

    def _MemsetD8Async(self, target, value, nbytes, stream):
        self._enqueue(stream, lambda: [*map(np.ndarray.fill, self._bytes(target, nbytes), (value, True))])

    def _MemcpyDtoDAsync(self, target, source, nbytes, stream):
        self._enqueue(stream, lambda: [*map(np.copyto, self._bytes(target, nbytes), self._bytes(source, nbytes))])

    # Kernels

    def _ModuleLoadData(self, image):
        if not image.endswith(b"\0"):
            raise Refused("INVALID_PTX")
        module = self._new(real.CUmodule, Kernel(image[:-1].decode(), self.memory))
        self.modules[int(module)] = image[:-1].decode()
        return module

    def _ModuleGetFunction(self, module, name):
        if self._get(module).program.name != name.decode():
            raise Refused("NOT_FOUND")
        return self._new(real.CUfunction, self._get(module))

    def _LaunchKernel(self, function, blocks, y, z, threads, ty, tz, shared, stream, pointers, extra):
        assert (y, z, ty, tz, extra) == (1, 1, 1, 1, 0), "only one-dimensional launches are modelled"
        kernel, traffic = self._get(function), self.traffic
        places = (ctypes.c_void_p * len(kernel.program.parameters)).from_address(pointers)
        parameters = [*map(ctypes.string_at, places, kernel.program.parameters.values())]
        self._enqueue(stream, lambda: kernel.launch(blocks, threads, shared, parameters, traffic))


@contextmanager
def installed():
    """Put a new stand-in where stridewise looks for the bindings. What is left on its streams runs at the end."""
    stand_in = Driver()
    with mock.patch.multiple(ours, bindings=lambda: stand_in, _devices={}):
        yield stand_in
        stand_in.drain()
