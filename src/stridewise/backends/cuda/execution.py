"""Running a plan on a device. Its routine has worked out every size, into one table of words.

Addresses in the table are *relocated*: each belongs to a region, which is given its place on the device only here.
"""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from stridewise.backends.cuda import transfers
from stridewise.backends.cuda.driver import Allocation, Device
from stridewise.backends.cuda.transfers import HostCopy, address_of
from stridewise.errors import Abandoned
from stridewise.layout.device import DeviceArray
from stridewise.layout.dtypes import DType

Words = array.array  # of int64s


class Place(NamedTuple):
    """An array in the table: its address, then its shape, then its strides."""

    start: int
    dtype: DType
    rank: int
    on_host: bool = False  # a scalar object, or an ndarray that no kernel writes

    def layout(self, words: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        middle = self.start + 1 + self.rank
        return tuple(words[self.start + 1 : middle]), tuple(words[middle : middle + self.rank])

    def array(self, words: Sequence[int], device: Device, owner: object = None) -> DeviceArray:
        return DeviceArray.at(words[self.start], self.dtype, *self.layout(words), device.number, owner)

    def fetched(self, words: Sequence[int], device: Device) -> Any:
        there = self.array(words, device)
        return there.view(np.ndarray) if self.on_host else transfers.download(device, there)


class Step(Protocol):
    def run(self, words: Words[int], device: Device) -> None: ...


class Launch(NamedTuple):
    ptx: bytes
    start: int  # of its blocks, its shared bytes, and then its parameters

    def run(self, words: Words[int], device: Device) -> None:
        parameters = words.buffer_info()[0] + words.itemsize * (self.start + 2)
        device.launch(self.ptx, words[self.start], words[self.start + 1], parameters)


class HostCall(NamedTuple):
    """It waits for the device. Its first arrays are results for it to fill."""

    function: Callable[..., object]
    results: Sequence[Place]
    operands: Sequence[Place]
    sizes: slice
    when: Place | None

    def run(self, words: Words[int], device: Device) -> None:
        device.wait()
        if self.when and not self.when.fetched(words, device):
            return
        results = [place.array(words, device) for place in self.results]
        copies = [HostCopy(device, [result], fetch=False) for result in results]
        operands = [place.fetched(words, device) for place in self.operands]
        self.function(*map(HostCopy.of, copies, results), *operands, *words[self.sizes])
        for copy in copies:
            copy.send_back()


@dataclass
class Region:
    """`relocations` are the words that are addresses in it."""

    relocations: list[int] = field(default_factory=list)
    nbytes: int = 0  # the word that has its size, if the plan allocates it
    inputs: list[int] = field(default_factory=list)  # or the ndarrays that it is a copy of, by their numbers
    written: list[int] = field(default_factory=list)  # those to copy back

    def move(self, words: Words[int], shift: int) -> None:
        for number in self.relocations:
            words[number] += shift


@dataclass
class Execution:
    """Called with the table and the inputs. Gives the outputs: on the device if any input is, and else as ndarrays."""

    on_gpu: int  # how many of the first inputs
    arena: Region = field(default_factory=Region)
    outputs: list[tuple[Region, Place]] = field(default_factory=list)
    copied: list[Region] = field(default_factory=list)
    literals: list[Region] = field(default_factory=list)
    saved: list[int] = field(default_factory=list)  # inputs on the device whose writes may have to be undone
    steps: list[Step] = field(default_factory=list)
    _resident: dict[tuple[Device, int], tuple[int, Allocation]] = field(default_factory=dict)

    def __call__(self, table: bytes, *inputs: Any) -> tuple[Any, ...]:
        device, words = transfers.device_of(inputs[: self.on_gpu]), array.array("q", table)
        temporaries: list[int] = []

        def temporary(nbytes: int) -> int:
            temporaries.append(device.allocate(nbytes))
            return temporaries[-1]

        with device.current():
            try:
                return self._run(device, words, inputs, temporary)
            finally:
                for address in temporaries:
                    device.free(address)
                if self.on_gpu:
                    device.publish()

    def _run(
        self, device: Device, words: Words[int], inputs: Sequence[Any], temporary: Callable[[int], int]
    ) -> tuple[Any, ...]:
        owners = [Allocation(device, words[region.nbytes]) if self.on_gpu else None for region, _ in self.outputs]
        for (region, _), owner in zip(self.outputs, owners):
            region.move(words, owner.address if owner else temporary(words[region.nbytes]))
        if self.arena.relocations:
            self.arena.move(words, temporary(words[self.arena.nbytes]))
        for region in self.literals:
            region.move(words, self._literal(device, inputs[region.inputs[0]]))
        shifts = [transfers.upload(device, [inputs[n] for n in region.inputs], temporary) for region in self.copied]
        for region, shift in zip(self.copied, shifts):
            region.move(words, shift)
        spans = [transfers.span([inputs[number]]) for number in self.saved]
        saved = [(low, temporary(high - low), high - low) for low, high in spans if high > low]
        for original, copy, nbytes in saved:
            device.copy(copy, original, nbytes)
        try:
            for step in self.steps:
                step.run(words, device)
        except Abandoned:  # the plain function is to run as if nothing had happened
            shifts.clear()
            for original, copy, nbytes in saved:
                device.copy(original, copy, nbytes)
            raise
        finally:  # any other error leaves earlier writes done
            for region, shift in zip(self.copied, shifts):
                for ours in (inputs[number] for number in region.written):
                    there = DeviceArray.at(address_of(ours) + shift, ours.dtype, ours.shape, ours.strides, 0, None)
                    _copy_bits(ours, transfers.download(device, there))
        if self.on_gpu:
            return tuple(place.array(words, device, owner) for (_, place), owner in zip(self.outputs, owners))
        return tuple(_new_ndarray(device, place, words) for _, place in self.outputs)

    def _literal(self, device: Device, literal: Any) -> int:
        """It is copied once, and stays for as long as the plan does."""
        if (device, id(literal)) not in self._resident:
            self._resident.setdefault((device, id(literal)), transfers.resident(device, literal))
        return self._resident[device, id(literal)][0] - address_of(literal)


def _copy_bits(target: Any, source: Any) -> None:
    """Only its own elements, since another thread may be using the bytes between them."""
    raw = np.dtype((np.void, target.itemsize))
    target.view(raw)[...] = source.view(raw)


def _new_ndarray(device: Device, place: Place, words: Words[int]) -> Any:
    shape, strides = place.layout(words)
    made = np.ndarray(shape, place.dtype, strides=strides)
    if made.size:
        device.download(address_of(made), words[place.start], made.nbytes)
    return made
