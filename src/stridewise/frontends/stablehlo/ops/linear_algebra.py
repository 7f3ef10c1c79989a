"""Fourier transforms and triangular matrices. These run in NumPy, in double precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.site import Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import element

TRANSPOSITIONS = "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"


def in_double(array: Any) -> Any:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


@rule("fft")
def fft(site: Site, x: Tensor) -> list[Tensor]:
    kind, lengths = site.choice("fft_type", "FFT", "IFFT", "RFFT", "IRFFT"), site.integers("fft_length", least=0)
    site.of_kind("f" if kind == "RFFT" else "c", x)
    site.require(x.element.bits >= 32, f"there is no complex<{x.element}>")
    site.require(1 <= len(lengths) <= min(x.rank, 3), "fft_length must have 1 to 3 entries, and no more than the rank")
    halved = [*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1]
    site.agree(x.shape[-len(lengths) :], halved if kind == "IRFFT" else lengths, "the last dimensions and fft_length")
    shape = (*x.shape[: -len(lengths)], *(halved if kind == "RFFT" else lengths))
    result = x.element.part if kind == "IRFFT" else element(f"complex<{x.element.part}>")
    if 0 in shape:
        return [Tensor.full(site.b, 0, result, shape)]
    transform = getattr(np.fft, f"{kind.lower()}n")
    return site.host(lambda x: [transform(in_double(x), lengths, range(-len(lengths), 0))], [x], (result, shape))


def require_square(site: Site, a: Tensor) -> None:
    site.require(a.rank >= 2, "it takes matrices")
    site.agree(a.shape[-2:-1], a.shape[-1:], "the last two dimensions")


@rule("cholesky")
def cholesky(site: Site, a: Tensor) -> Tensor:
    """A matrix that is not positive definite gives NaN."""
    return cholesky_factors(site, a, upper=not site.get("lower", int, False))[0]


def cholesky_factors(site: Site, a: Tensor, upper: bool) -> list[Tensor]:
    """The factors, and which have failed."""
    site.of_kind("fc", a)
    require_square(site, a)

    def factor(matrices: Any) -> list[Any]:
        matrices, failed = in_double(matrices), np.zeros(matrices.shape[:-2], bool)
        for index in np.ndindex(matrices.shape[:-2]):
            try:
                matrices[index] = np.linalg.cholesky(matrices[index], upper=upper)
            except np.linalg.LinAlgError:
                matrices[index], failed[index] = np.nan, True
        return [matrices, failed]

    return [x.rounded() for x in site.host(factor, [a], (a.element, a.shape), (element("i32"), a.shape[:-2]))]


@rule("triangular_solve")
def triangular_solve(site: Site, a: Tensor, b: Tensor) -> Tensor:
    left, lower, unit = (bool(site.get(name, int)) for name in ("left_side", "lower", "unit_diagonal"))
    return solved(site, a, b, site.choice("transpose_a", *TRANSPOSITIONS), left, lower, unit)


def solved(site: Site, a: Tensor, b: Tensor, transposition: str, left: bool, lower: bool, unit: bool) -> Tensor:
    site.of_kind("fc", a, b)
    require_square(site, a)
    site.require(a.rank == b.rank, "the operands must have one rank")
    site.agree(a.shape[:-1], (*b.shape[:-2], b.shape[-2 if left else -1]), "the shapes of the matrices")
    flips = (transposition != "NO_TRANSPOSE") == left  # x a = b is a.T x.T = b.T

    def solve(a: Any, b: Any) -> list[Any]:
        a, x = in_double(a.conj() if transposition == "ADJOINT" else a), in_double(b)
        _substitute(a.mT if flips else a, x if left else x.mT, lower != flips, unit)
        return [x]

    return site.host(solve, [a, b], (b.element, b.shape))[0].rounded()


def _substitute(a: Any, x: Any, lower: bool, unit: bool) -> None:
    """Overwrite `x` with the solution, reading only one triangle of `a`."""
    if not lower:
        a, x = a[..., ::-1, ::-1], x[..., ::-1, :]
    for i in range(a.shape[-1]):
        row = slice(i, i + 1)
        x[..., row, :] -= a[..., row, :i] @ x[..., :i, :]
        if not unit:
            x[..., row, :] /= a[..., row, row]
