"""Instruction sets, as data. Code is chosen by features, never by the name of a CPU."""

from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from stridewise import settings
from stridewise.errors import Error


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    vector_bytes: int
    registers: int  # vector registers
    features: frozenset[str] = frozenset()  # LLVM's names for what the level needs
    extras: frozenset[str] = frozenset()  # features that are used too, where the CPU has them
    fma: bool = False
    rounds: bool = False  # floor, ceil, trunc and rint are instructions
    converts_half: bool = False  # so is float16 to and from float32
    masked_sizes: tuple[int, ...] = ()  # item sizes that have masked loads and stores

    @property
    def is_gpu(self) -> bool:
        return self.architecture == "nvptx64"

    def has(self, feature: str) -> bool:
        return feature in self.features

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SSE4 = _names("sse2 sse3 ssse3 sse4.1 sse4.2 popcnt")
_AVX2 = _SSE4 | _names("avx avx2 fma f16c bmi bmi2")
_AVX512 = _AVX2 | _names("avx512f avx512vl avx512bw avx512dq avx512cd")

# Each architecture's levels, least first.
LEVELS = (
    Target("sse2", "x86_64", 16, 16, _names("sse2")),
    Target("sse4", "x86_64", 16, 16, _SSE4, rounds=True),
    Target("avx2", "x86_64", 32, 16, _AVX2, _names("avxvnni"), True, True, True, (4, 8)),
    Target("avx512", "x86_64", 64, 32, _AVX512, _names("avx512vbmi avx512vnni"), True, True, True, (1, 2, 4, 8)),
    Target("neon", "aarch64", 16, 32, _names("neon"), _names("dotprod"), True, True, True),
)
GENERIC = Target("generic", "generic", 16, 16)  # for any other architecture: plain IR, which LLVM lowers as it can
# The driver compiles this PTX for any later GPU too. Version 8.1 is the first to allow more than 4 KB of parameters.
CUDA = Target("sm_75", "nvptx64", 16, 255, _names("ptx81"), fma=True, rounds=True, converts_half=True)


@cache
def available() -> tuple[Target, ...]:
    """The levels that this CPU runs, least first."""
    architecture = llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    try:
        present = {name for name, on in llvm.get_host_cpu_features().items() if on}
    except RuntimeError:  # LLVM can't ask on every system; the first level is part of the architecture
        present = set()
    if np._core._multiarray_umath.__cpu_features__.get("ASIMDDP"):  # type: ignore[attr-defined]
        present.add("dotprod")  # which LLVM does not look for
    levels = [level for level in LEVELS if level.architecture == architecture]
    if not levels:
        return (GENERIC,)
    usable = levels[:1] + [level for level in levels[1:] if level.features <= present]
    return tuple(replace(level, features=level.features | (level.extras & present)) for level in usable)


@cache
def host() -> Target:
    """The best level of this CPU, up to the cap in ``STRIDEWISE_ISA``."""
    levels, cap = available(), settings.variable("ISA")
    if not cap or levels == (GENERIC,):
        return levels[-1]
    names = [level.name for level in LEVELS if level.architecture == levels[0].architecture]
    if cap not in names:
        raise Error(f"STRIDEWISE_ISA is {cap!r}, but the levels of this architecture are: {', '.join(names)}")
    return levels[: names.index(cap) + 1][-1]
