"""The back ends, by the names that users give."""

from stridewise.backends.cpu.backend import Cpu
from stridewise.backends.cuda.backend import Cuda
from stridewise.backends.protocol import Backend
from stridewise.backends.reference import Reference

BACKENDS: dict[str, Backend] = {"cpu": Cpu(), "cuda": Cuda(), "reference": Reference()}


def backend_named(name: str) -> Backend:
    if not isinstance(name, str) or name not in BACKENDS:
        raise ValueError(f"backend must be {' or '.join(map(repr, BACKENDS))}, not {name!r}")
    return BACKENDS[name]
