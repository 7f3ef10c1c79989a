"""``stridewise check`` with no path: every op, dtype and layout on this CPU, judged by NumPy."""

import difflib
import multiprocessing
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import stridewise
from stridewise import nn
from stridewise.backends.protocol import Accelerator
from stridewise.backends.table import BACKENDS
from stridewise.cli.tally import Tally, with_progress
from stridewise.errors import Error, TraceError
from stridewise.layout.dtypes import F16, F32, DType, is_half, kind
from stridewise.layout.layout import Layout
from stridewise.testing.placing import Placed, place

_CODES = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8", "c8", "c16")
DTYPES = [np.dtype(code) for code in _CODES]
SHAPE = (3, 7, 70)  # whole vectors and a tail, for any lane count
LAYOUTS = ("dense", "unaligned", "padded rows", "permuted", "reversed", "stepped", "broadcast")
GGML_SHAPES = ((10, 10, 10, 128), (23, 19, 13, 7))  # ne is the reverse of a shape
# The rest must give NumPy's bits. Each of the two libraries may be four units in the last place out.
ROUNDED = ("exp", "log", "sin", "cos", "tan", "arc", "power", "float_power", "cbrt", "hypot")
ULPS = 8
MANY = 60  # pairs of op and dtype, from which starting more processes pays


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    arity: int = 1
    exact: bool = True
    sums: bool = False  # then NumPy judges in double precision, since its own order of summing is just one of many


def _ufunc(ufunc: np.ufunc) -> Case:
    exact = not ufunc.__name__.startswith(ROUNDED) or ufunc.__name__.startswith("logical")
    if ufunc is np.power:
        return Case(lambda x, n: x ** (n & 7 if kind(n.dtype) in "iu" else n), 2, exact)
    if ufunc is np.reciprocal:  # an integer's is left to chance at zero
        return Case(lambda x: ufunc(x | 1 if kind(x.dtype) in "biu" else x))
    return Case(lambda *args: ufunc(*args), ufunc.nin, exact)


def _reduction(function: Callable[..., Any], sums: bool = False) -> Case:
    return Case(lambda x: (function(x, axis=-1), function(x, axis=0)), exact=not sums, sums=sums)


def _activation(name: str) -> Case:
    return Case(getattr(nn, name).__wrapped__, 2 if name == "silu_gradient" else 1, exact=False)


OPS = {
    **{
        f.__name__: _ufunc(f)
        for _, f in sorted(vars(np).items())
        if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature and f is not np.isnat
    },
    "where": Case(lambda x, y: np.where(x == y[::-1], x, y), 2),
    "clip": Case(np.clip, 3),
    "astype": Case(lambda x: (x.real.astype(np.float16), x.real.astype(np.float64), x.astype(bool))),
    "ascontiguousarray": Case(lambda x: np.ascontiguousarray(x.swapaxes(0, -1))),
    "concatenate": Case(lambda x, y: np.concatenate([x, y], axis=-1), 2),
    "take": Case(lambda x: x[..., np.arange(9) * 2 % x.shape[-1]]),
    "cumsum": _reduction(np.cumsum),
    **{f.__name__: _reduction(f) for f in (np.min, np.max, np.any, np.all, np.argmin, np.argmax)},
    **{f.__name__: _reduction(f, sums=True) for f in (np.sum, np.mean, np.var, np.std)},
    "prod": Case(lambda x: x.prod(axis=0), exact=False, sums=True),
    "matmul": Case(lambda x, y: x @ y.swapaxes(-1, -2), 2, exact=False, sums=True),
    **{f"nn.{name}": _activation(name) for name in nn.__all__},
}


@dataclass(frozen=True)
class Finding:
    """About one op in one dtype."""

    refusals: dict[str, str | None]  # by back end
    faults: dict[str, str | None]  # by case, on the back end that is checked


def run(op_filters: Sequence[str], backend: str) -> int:
    pairs = [(name, dtype) for name in _chosen(op_filters) for dtype in DTYPES if _is_defined(OPS[name], dtype)]
    tally, refusals = Tally(), defaultdict[str, dict[DType, dict[str, str | None]]](dict)
    # Most of the time goes to building kernels, which one thread in a process does.
    pool = multiprocessing.get_context("spawn").Pool(stridewise.get_num_threads()) if len(pairs) > MANY else None
    with pool or nullcontext():
        findings = (pool.imap if pool else map)(partial(_examine, backend), pairs)
        for (name, dtype), finding in zip(with_progress(pairs), findings):
            refusals[name][dtype] = finding.refusals
            if reason := finding.refusals[backend]:
                tally.add("skipped", f"SKIPPED {name} {dtype}: {reason}")
            for case, fault in finding.faults.items():
                tally.add(*("failed", f"FAILED {name} {dtype}, {case}: {fault}") if fault else ("passed", ""))

    table = Table("op", *_columns(backend), box=box.SIMPLE_HEAD, title="The dtypes that each back end supports")
    for name, by_dtype in refusals.items():
        lacking = [", ".join(dtype.name for dtype in by_dtype if by_dtype[dtype][each]) for each in _columns(backend)]
        table.add_row(name, *(f"all {len(by_dtype)}" + f" but {names}" * bool(names) for names in lacking))
    Console(highlight=False).print(table)
    return tally.close()


def _columns(backend: str) -> list[str]:
    """One that needs a device is listed only when it is the one to check."""
    return [name for name, each in BACKENDS.items() if name == backend or not isinstance(each, Accelerator)]


def _examine(backend: str, pair: tuple[str, DType]) -> Finding:
    op, dtype = OPS[pair[0]], pair[1]
    with np.errstate(all="ignore"):
        refusals = {each: _refusal(op, dtype, each) for each in _columns(backend)}
        compiled = stridewise.jit(op.function, strict=True, backend=backend)
        cases = () if refusals[backend] else _cases(*pair)
        return Finding(refusals, {case: _fault(op, compiled, operands) for case, operands in cases})


def _chosen(filters: Sequence[str]) -> list[str]:
    """An op answers to its own name, to NumPy's other names for it, and to ggml's in `nn`."""
    chosen: list[str] = []
    for word in (part.strip().lower() for text in filters for part in text.split(",")):
        aliases = {word, f"nn.{word}", getattr(vars(np).get(word), "__name__", ""), word.replace("mul_mat", "matmul")}
        if not (names := [name for name in OPS if name in aliases]):
            close = difflib.get_close_matches(word, OPS)
            raise Error(f"no op is called {word!r}" + f"; did you mean {' or '.join(close)}?" * bool(close))
        chosen += names
    return list(dict.fromkeys(chosen or OPS))


# The cases


def _values(shape: tuple[int, ...], dtype: DType, seed: int) -> Any:
    rng = np.random.default_rng(seed)
    if kind(dtype) in "iu":  # half of them small, for shifts, powers and ties
        wide = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return np.where(rng.random(shape) < 0.5, wide, wide % 9)
    real = rng.standard_normal(shape)
    return (real > 0 if kind(dtype) == "b" else real + 1j * real[::-1] if kind(dtype) == "c" else real).astype(dtype)


def _cases(name: str, dtype: DType) -> Iterator[tuple[str, list[Placed]]]:
    seeds = range(OPS[name].arity)
    for label in LAYOUTS:
        varying = (SHAPE[0], 1, SHAPE[2]) if label == "broadcast" else SHAPE
        yield label, [place(np.broadcast_to(_values(varying, dtype, i), SHAPE), label, i) for i in seeds]
    for shape in GGML_SHAPES if dtype in (F16, F32) else ():
        wide = Layout((*shape[:-1], 3 * shape[-1]), dtype=dtype)[..., : shape[-1]]
        for label, layout in ("dense", Layout(shape, dtype=dtype)), ("in rows three times as long", wide):
            yield f"ne {list(shape[::-1])} {label}", [place(_values(shape, dtype, i), layout, i) for i in seeds]
    if (name, dtype) == ("matmul", F32):
        layouts = {each: Layout((1, 128, 32, 96), dtype=each).permute((0, 2, 1, 3)) for each in (F32, F16)}
        label = "by f16 ne [96, 128, 32, 1] nb [2, 6144, 192, 6144]"
        yield label, [place(_values(x.shape, each, i), x, i) for i, (each, x) in enumerate(layouts.items())]


def _is_defined(op: Case, dtype: DType) -> bool:
    try:
        with np.errstate(all="ignore"):
            op.function(*[np.ones((2, 2), dtype)] * op.arity)
    except TypeError:
        return False
    return True


def _refusal(op: Case, dtype: DType, backend: str) -> str | None:
    try:
        stridewise.jit(op.function, strict=True, backend=backend)(*[np.ones(SHAPE, dtype) for _ in range(op.arity)])
    except TraceError as error:
        return str(error).rpartition(": ")[2]
    return None


# The verdict


def _fault(op: Case, compiled: Callable[..., Any], operands: Sequence[Placed]) -> str | None:
    arrays = [x.array for x in operands]
    try:
        results = compiled(*arrays)
        for x in operands:
            x.check_guards()
    except (Error, AssertionError) as error:
        return str(error)
    usual = op.function(*arrays)
    doubles = [x.astype(np.result_type(x, np.float64)) if kind(x.dtype) in "fc" else x for x in arrays]
    judges = op.function(*doubles) if op.sums else usual
    for got, want, judge in zip(*(x if isinstance(x, tuple) else (x,) for x in (results, usual, judges))):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"the result is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if (wrong := ~_agree(op, arrays[0].dtype, got, judge)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return f"{wrong.sum()} of {wrong.size} elements differ: at {at} it is {got[at]}, not {judge[at]}"
    return None


def _agree(op: Case, dtype: DType, got: Any, want: Any) -> Any:
    if kind(got.dtype) not in "fc" or (op.exact and kind(dtype) != "c"):
        return (got == want) | ((got != got) & (want != want))
    epsilon = ml_dtypes.finfo(got.dtype).eps  # type: ignore[no-untyped-call]
    tolerance = float(epsilon) * (1 if is_half(got.dtype) else ULPS)
    got, want = got.astype(complex), want.astype(got.dtype).astype(complex)
    # A sum that cancels keeps the error of one that does not, and so does a formula near one of its roots.
    scale = np.abs(want[np.isfinite(want)]).max(initial=0) if op.sums else 1
    return np.isclose(got, want, tolerance, tolerance * scale, equal_nan=True)
