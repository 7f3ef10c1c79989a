"""Copies of arrays between the host and a device. A copy has the strides, alignment and overlaps of its original."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from stridewise.backends.cuda import driver
from stridewise.backends.cuda.driver import Allocation, Device
from stridewise.backends.cuda.tuning import WIDEST
from stridewise.errors import Error
from stridewise.layout import foreign
from stridewise.layout.device import DeviceArray, handed_to


def address_of(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def span(arrays: Iterable[Any]) -> tuple[int, int]:
    """The first byte of some arrays, and the one after their last."""
    lows, highs = zip(*(byte_bounds(array) if array.size else (address_of(array),) * 2 for array in arrays))
    return min(lows), max(highs)


def device_of(arrays: Sequence[DeviceArray]) -> Device:
    if len(numbers := sorted({array.gpu for array in arrays})) > 1:
        raise Error(f"the arrays of one call must be on one GPU, and these are on {' and '.join(map(str, numbers))}")
    return driver.device(numbers[0] if numbers else 0)


def upload(device: Device, arrays: Sequence[Any], allocate: Callable[[int], int]) -> int:
    """Copy ndarrays that may overlap. Returns what to add to an address in them to get the one in the copy."""
    low, high = span(arrays)
    start = allocate(high - low + low % WIDEST) + low % WIDEST
    if high > low:
        device.upload(start, low, high - low)
    return start - low


def resident(device: Device, array: Any) -> tuple[int, Allocation]:
    """The address of a copy of an ndarray, and what keeps it."""
    low, high = span([array])
    memory = Allocation(device, high - low + WIDEST)
    return address_of(array) + upload(device, [array], lambda _: memory.address), memory


class HostCopy:
    """Of the memory under some arrays on a device."""

    def __init__(self, device: Device, arrays: Sequence[DeviceArray], fetch: bool = True) -> None:
        self._device, (self._low, high) = device, span(arrays)
        self.bytes = np.empty(high - self._low, np.uint8)
        if fetch and self.bytes.size:
            device.download(address_of(self.bytes), self._low, self.bytes.size)

    def of(self, array: DeviceArray) -> Any:
        offset = array.address - self._low if array.size else 0
        return np.ndarray(array.shape, array.dtype, self.bytes, offset, array.strides)

    def offset_in(self, array: DeviceArray, view: Any) -> int:
        """From one of the arrays to what a view of this copy stands for."""
        return address_of(view) - address_of(self.bytes) + self._low - array.address

    def send_back(self) -> None:
        if self.bytes.size:
            self._device.upload(self._low, address_of(self.bytes), self.bytes.size)


def download(device: Device, array: DeviceArray) -> Any:
    return HostCopy(device, [array]).of(array)


def can_hold(library_of: DeviceArray, array: Any) -> bool:
    """Whether a library can take this layout. PyTorch has no negative strides, and JAX's arrays are dense."""
    package = {cls.__module__.partition(".")[0] for cls in type(library_of.given).__mro__}
    if package & {"jax", "jaxlib"}:
        order = np.argsort(array.strides)[::-1]
        return bool(np.ndarray.transpose(array, order).flags.c_contiguous) and address_of(array) % WIDEST == 0
    return "torch" not in package or min(array.strides, default=0) >= 0


def sent(device: Device, array: Any, library_of: DeviceArray) -> Any:
    """A dense copy of an ndarray, on the device."""
    dense = np.array(array, order="K")
    memory = Allocation(device, dense.nbytes)
    if dense.size:
        device.upload(memory.address, address_of(dense), dense.nbytes)
    there = DeviceArray.at(memory.address, dense.dtype, dense.shape, dense.strides, device.number, memory)
    device.publish()
    return handed_to(library_of.given, there)


def exported(array: DeviceArray, library_of: DeviceArray) -> Any:
    """The array in the caller's library: where it lies if that can be, and else as a copy."""
    if can_hold(library_of, array):
        return handed_to(library_of.given, array)
    with (device := driver.device(array.gpu)).current():
        return sent(device, download(device, array), library_of)


# A whole call on the host


def on_host(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found: dict[int, DeviceArray] = {}

    def find(x: Any) -> Any:
        if type(x) is DeviceArray:
            found[id(x)] = x
        elif foreign.is_on_gpu(x):
            found[id(x)] = foreign.as_operand(x)
        return x

    _mapped((args, kwargs), find)
    if not found:
        return function(*args, **kwargs)
    arrays = list(found.values())
    with (device := device_of(arrays)).current():
        copies = [(HostCopy(device, group), group) for group in _overlapping(arrays)]
    before = [copy.bytes.copy() for copy, _ in copies]
    stand_ins = {id(array): copy.of(array) for copy, group in copies for array in group}
    for array in arrays:
        stand_ins[id(array)].flags.writeable = array.flags.writeable
    results = {id(stand_ins[id(array)]): array.given for array in arrays}

    def back(x: Any) -> Any:
        if not isinstance(x, np.ndarray | np.generic):
            return x
        if id(x) not in results:
            under = [(copy, group[0]) for copy, group in copies if np.may_share_memory(x, copy.bytes)]
            windows = [array.window(copy.offset_in(array, x), x.dtype, x.shape, x.strides) for copy, array in under]
            results[id(x)] = exported(windows[0], arrays[0]) if windows else sent(device, x, arrays[0])
        return results[id(x)]

    args, kwargs = _mapped((args, kwargs), lambda x: stand_ins[id(found[id(x)])] if id(x) in found else x)
    try:
        result = function(*args, **kwargs)
    finally:
        with device.current():
            for (copy, group), old in zip(copies, before):
                if not np.array_equal(copy.bytes, old):
                    copy.send_back()
                    for tensor in filter(foreign.counts_writes, (array.given for array in group)):
                        foreign.count_write(tensor)
    with device.current():
        return _mapped(result, back)


def _overlapping(arrays: Sequence[DeviceArray]) -> list[list[DeviceArray]]:
    groups: list[list[DeviceArray]] = []
    for array in sorted(arrays, key=lambda array: span([array])):
        if groups and span([array])[0] < span(groups[-1])[1]:
            groups[-1].append(array)
        else:
            groups.append([array])
    return groups


def _mapped(x: Any, change: Callable[[Any], Any]) -> Any:
    """Through tuples, lists and dicts. One in which nothing changes stays the same object."""
    if type(x) not in (list, dict) and not isinstance(x, tuple):
        return change(x)
    old = list(x.values() if type(x) is dict else x)
    new = [_mapped(item, change) for item in old]
    if all(a is b for a, b in zip(old, new)):
        return x
    return dict(zip(x, new)) if type(x) is dict else getattr(type(x), "_make", type(x))(new)
