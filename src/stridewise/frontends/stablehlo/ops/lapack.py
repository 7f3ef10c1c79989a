"""The LAPACK routines that JAX calls when it exports linear algebra for a CPU. They run in NumPy, in double precision.

A call may end with operands that give the shapes of its results. Those follow from the matrices anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stridewise.frontends.stablehlo.ops import linear_algebra
from stridewise.frontends.stablehlo.ops.linear_algebra import TRANSPOSITIONS, in_double, require_square
from stridewise.frontends.stablehlo.site import F, Site, rule
from stridewise.frontends.stablehlo.tensor import Tensor
from stridewise.frontends.stablehlo.types import Element, element
from stridewise.symbolic.sizes import Shape, Size, minimum

_I32 = element("i32")


def _routine(real: str, complex_: str = "") -> Callable[[F], F]:
    names = [letter + real for letter in "sd"] + [letter + (complex_ or real) for letter in "cz"]
    return rule(*(f"@lapack_{name}_ffi" for name in names))


def _option(site: Site, name: str, letters: str) -> str:
    code = site.within("mhlo.backend_config").get(name, int)
    site.require(code in map(ord, letters), f"{name} must be the code of one of {', '.join(letters)}")
    return chr(code)


def _sizes(site: Site, a: Tensor) -> tuple[Size, Size, Size]:
    """The rows, the columns, and the lesser of the two."""
    site.of_kind("fc", a)
    site.require(a.rank >= 2 and a.element.bits >= 32, "it takes matrices of single or double precision")
    return a.shape[-2], a.shape[-1], site.b.extents([minimum(*a.shape[-2:])])[0]


def _each(
    site: Site, function: Callable[..., Sequence[Any]], operands: Sequence[Tensor], *results: tuple[Element, Shape]
) -> list[Tensor]:
    """Apply a function to each matrix of a batch. One more result, LAPACK's `info`, is 1 where it failed."""
    batch, wanted = operands[0].shape[:-2], [*results, (_I32, ())]

    def run(*args: Any) -> list[Any]:
        arrays, sizes, lead = args[: len(operands)], iter(args[len(operands) :]), args[0].shape[:-2]
        out = [np.empty([*lead, *(next(sizes) for _ in shape)], of.dtype) for of, shape in wanted]
        for index in np.ndindex(lead):
            try:
                values = [*function(*(in_double(x[index]) for x in arrays)), 0]
            except np.linalg.LinAlgError:
                values = [0] * len(results) + [1]
            for array, value in zip(out, values):
                array[index] = value
        return out

    sizes = tuple(n for _, shape in results for n in shape)
    return site.host(run, operands, *((of, batch + shape) for of, shape in wanted), sizes=sizes)


@_routine("potrf")
def cholesky(site: Site, a: Tensor, *shapes: Tensor) -> list[Tensor]:
    return linear_algebra.cholesky_factors(site, a, upper=_option(site, "uplo", "LU") == "U")


@_routine("trsm")
def triangular_solve(site: Site, a: Tensor, b: Tensor, *shapes: Tensor) -> Tensor:
    site.require(all(x.kind == "i" for x in shapes), "it takes two matrices")
    choices = ("side", "LR"), ("uplo", "LU"), ("diag", "UN")
    left, lower, unit = (_option(site, name, letters) == letters[0] for name, letters in choices)
    transposition = TRANSPOSITIONS["NTC".index(_option(site, "trans_x", "NTC"))]
    return linear_algebra.solved(site, a, b, transposition, left, lower, unit)


@_routine("getrf")
def lu(site: Site, a: Tensor, *shapes: Tensor) -> list[Tensor]:
    """JAX asks only whether `info` is negative, so a singular matrix is not reported."""
    m, n, k = _sizes(site, a)
    return _each(site, _eliminate, [a], (a.element, (m, n)), (_I32, (k,)))


def _eliminate(a: Any) -> tuple[Any, Any]:
    """Both triangles in one matrix, and the row, counted from 1, that each row was swapped with."""
    pivots = np.arange(min(a.shape))
    for i in range(len(pivots)):
        pivots[i] = row = i + np.argmax(abs(a[i:, i].real) + abs(a[i:, i].imag))
        a[[i, row]] = a[[row, i]]
        if a[i, i] != 0:
            a[i + 1 :, i] /= a[i, i]
            a[i + 1 :, i + 1 :] -= np.outer(a[i + 1 :, i], a[i, i + 1 :])
    return a, pivots + 1


@_routine("geqrf")
def householder_reflectors(site: Site, a: Tensor, *shapes: Tensor) -> list[Tensor]:
    def factor(a: Any) -> tuple[Any, Any]:
        reflectors, scales = np.linalg.qr(a, "raw")
        return reflectors.T, scales

    m, n, k = _sizes(site, a)
    return _each(site, factor, [a], (a.element, (m, n)), (a.element, (k,)))[:2]


@_routine("orgqr", "ungqr")
def householder_product(site: Site, a: Tensor, scales: Tensor, *shapes: Tensor) -> Tensor:
    def multiply(a: Any, scales: Any) -> list[Any]:
        q = np.eye(*a.shape, dtype=a.dtype)
        for i in reversed(range(len(scales))):
            v = np.concatenate([[1], a[i + 1 :, i]])
            q[i:] -= np.outer(scales[i] * v, v.conj() @ q[i:])
        return [q]

    m, n, _ = _sizes(site, a)
    site.alike(a, scales)
    site.require(scales.rank == a.rank - 1, "it takes a vector of scales for each matrix")
    site.agree(scales.shape[:-1], a.shape[:-2], "the batch dimensions")
    site.b.require_order(scales.shape[-1], n, m, cause="it needs reflectors <= columns <= rows")
    return _each(site, multiply, [a, scales], (a.element, (m, n)))[0]


@_routine("syevd", "heevd")
def symmetric_eigenvectors(site: Site, a: Tensor, *shapes: Tensor) -> list[Tensor]:
    n, triangle = _sizes(site, a)[0], _option(site, "uplo", "LU")
    require_square(site, a)
    results = (a.element, (n, n)), (a.element.part, (n,))
    return _each(site, lambda a: np.linalg.eigh(a, "L" if triangle == "L" else "U")[::-1], [a], *results)


@_routine("gesdd")
@_routine("gesvd")
def singular_values(site: Site, a: Tensor, *shapes: Tensor) -> list[Tensor]:
    """The first result is scratch, and so are the vectors if they are not asked for."""
    (m, n, k), mode = _sizes(site, a), _option(site, "mode", "ASN")

    def decompose(a: Any) -> tuple[Any, ...]:
        if not np.isfinite(a).all():  # on which LAPACK may never return
            raise np.linalg.LinAlgError
        u, s, vh = (0, np.linalg.svdvals(a), 0) if mode == "N" else np.linalg.svd(a, mode == "A")
        return 0, s, u, vh

    if mode == "N":
        vectors = [(a.element, site.stated_shape(shapes, number)[-2:]) for number in (2, 3)]
    else:
        vectors = [(a.element, shape) for shape in ([(m, m), (n, n)] if mode == "A" else [(m, k), (k, n)])]
    return _each(site, decompose, [a], (a.element, (m, n)), (a.element.part, (k,)), *vectors)


@_routine("geev")
def eigenvectors(site: Site, a: Tensor, *shapes: Tensor) -> list[Tensor]:
    """The eigenvalues of a real matrix come as two parts."""
    n, pair = _sizes(site, a)[0], element(f"complex<{a.element.part}>")
    require_square(site, a)
    site.require(_option(site, "compute_left", "NV") == "N", "left eigenvectors are not supported")
    values, vectors, info = _each(site, np.linalg.eig, [a], (pair, (n,)), (pair, (n, n)))
    return [*([values] if a.kind == "c" else [values.real, values.imag]), vectors, vectors, info]
