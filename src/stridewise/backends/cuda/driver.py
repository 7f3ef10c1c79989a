"""NVIDIA's driver, through `cuda-bindings`: a device's primary context, its memory, and launches. All on one stream."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from stridewise.backends.cuda.builder import THREADS
from stridewise.errors import Error
from stridewise.layout.device import STREAM

OLDEST_DRIVER = 12050  # the first that can order a whole context after an event
OLDEST_GPU = 7, 5
POOL_LIMIT = 1 << 30  # bytes of freed memory that are kept for later calls


class OutOfMemory(Error, MemoryError):
    """The GPU has no room for a call's arrays."""


@cache
def bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise Error("backend=\"cuda\" needs NVIDIA's bindings: pip install 'stridewise[cuda]'") from None
    return driver


def call(name: str, *args: Any) -> Any:
    """The result of a function of the driver, once its status has been checked."""
    cuda = bindings()
    status, *results = getattr(cuda, name)(*args)
    if status != cuda.CUresult.CUDA_SUCCESS:
        kind = OutOfMemory if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY else Error
        raise kind(f"CUDA's {name} failed: {(cuda.cuGetErrorString(status)[1] or b'').decode()} ({status.name})")
    return results[0] if results else None


_devices: dict[int, Device] = {}
_opening = threading.Lock()


def device(number: int) -> Device:
    with _opening:
        if number not in _devices:
            _devices[number] = Device(number)
        return _devices[number]


def _start() -> None:
    bindings()
    try:
        call("cuInit", 0)
    except RuntimeError:  # the bindings could not load the driver's library
        raise Error('backend="cuda" needs NVIDIA\'s driver, and this machine has none') from None
    except Error as error:
        raise Error(f'backend="cuda" found no GPU that it can use: {error}') from None
    if (version := call("cuDriverGetVersion")) < OLDEST_DRIVER:
        raise Error(f'backend="cuda" needs a driver for CUDA 12.5, not {version // 1000}.{version % 1000 // 10}')


class Device:
    """Use it inside `current`."""

    def __init__(self, number: int) -> None:
        _start()
        cuda, handle, self.number = bindings(), call("cuDeviceGet", number), number
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        major, minor = (call("cuDeviceGetAttribute", getattr(cuda.CUdevice_attribute, name), handle) for name in names)
        self.name: str = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        if (major, minor) < OLDEST_GPU:
            raise Error(f'backend="cuda" needs compute capability 7.5, and the {self.name} has {major}.{minor}')
        self._context = call("cuDevicePrimaryCtxRetain", handle)
        self._functions: dict[bytes, Any] = {}
        with self.current():
            self._pool = _new_pool(number)

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    @contextmanager
    def _event(self) -> Iterator[Any]:
        event = call("cuEventCreate", bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            yield event
        finally:
            call("cuEventDestroy", event)

    def wait(self) -> None:
        call("cuStreamSynchronize", STREAM)

    def publish(self) -> None:
        """Order all later work, on any stream, after ours. The host does not wait."""
        with self._event() as event:
            call("cuEventRecord", event, STREAM)
            call("cuCtxWaitEvent", self._context, event)

    def catch_up(self) -> None:
        """Order our later work after all that any stream has been given. The host does not wait."""
        with self._event() as event:
            call("cuCtxRecordEvent", self._context, event)
            call("cuStreamWaitEvent", STREAM, event, 0)

    # Memory

    def allocate(self, nbytes: int) -> int:
        try:
            return int(call("cuMemAllocFromPoolAsync", max(nbytes, 1), self._pool, STREAM))
        except OutOfMemory:
            raise OutOfMemory(f"GPU {self.number} ({self.name}) has no room for {nbytes:,} more bytes") from None

    def free(self, address: int) -> None:
        """Of memory that only our stream has used."""
        call("cuMemFreeAsync", address, STREAM)

    def _reclaim(self, address: int) -> None:
        """Of memory that another library has had, and that its streams may still be reading."""
        with suppress(Error), self.current():  # a broken context is the next call's to report
            self.catch_up()
            self.free(address)

    def clear(self, address: int, nbytes: int) -> None:
        call("cuMemsetD8Async", address, 0, nbytes, STREAM)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        call("cuMemcpyDtoDAsync", target, source, nbytes, STREAM)

    def upload(self, address: int, source: int, nbytes: int) -> None:
        call("cuMemcpyHtoDAsync", address, source, nbytes, STREAM)
        self.wait()  # pinned memory would be read later, when it may have changed

    def download(self, target: int, address: int, nbytes: int) -> None:
        call("cuMemcpyDtoHAsync", target, address, nbytes, STREAM)
        self.wait()

    # Kernels

    def launch(self, ptx: bytes, blocks: int, shared: int, parameters: int) -> None:
        """`parameters` is the address of the kernel's int64s. The driver copies them."""
        if ptx not in self._functions:
            self._functions[ptx] = call("cuModuleGetFunction", call("cuModuleLoadData", ptx + b"\0"), b"kernel")
        if blocks:
            pointers = ctypes.c_void_p(parameters)
            grid = blocks, 1, 1, THREADS, 1, 1
            call("cuLaunchKernel", self._functions[ptx], *grid, shared, STREAM, ctypes.addressof(pointers), 0)


def _new_pool(number: int) -> Any:
    """One of our own, so that its limit changes nothing for other libraries."""
    cuda = bindings()
    wanted = cuda.CUmemPoolProps()
    wanted.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    wanted.location.type, wanted.location.id = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, number
    pool = call("cuMemPoolCreate", wanted)
    threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", pool, threshold, cuda.cuuint64_t(POOL_LIMIT))
    return pool


class Allocation:
    """Memory that may outlive a call. It is freed when this object dies."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.address = device.allocate(nbytes)
        weakref.finalize(self, device._reclaim, self.address).atexit = False
