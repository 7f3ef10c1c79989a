"""How each contender runs a workload, and the process that checks and times one of them.

A process each keeps idle thread pools from competing. It prints a JSON line for each workload.
"""

import inspect
import json
import sys
import time
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import stridewise
from stridewise.cli.bench.held_out import HELD_OUT
from stridewise.cli.bench.kernels import KERNELS
from stridewise.cli.bench.loops import LOOPS
from stridewise.cli.bench.parallelism import parallelism
from stridewise.cli.bench.programs import PROGRAMS
from stridewise.cli.bench.timing import seconds_per_call
from stridewise.cli.bench.workload import Workload

WORKLOADS = KERNELS | LOOPS | PROGRAMS | HELD_OUT
Runner = Callable[[], Any]


def _numpy(workload: Workload, args: tuple[Any, ...]) -> Runner:
    return lambda: workload.function(*args)


def _stridewise(workload: Workload, args: tuple[Any, ...]) -> Runner:
    compiled = stridewise.jit(workload.function, strict=True)
    return lambda: compiled(*args)


def _numexpr(workload: Workload, args: tuple[Any, ...]) -> Runner:
    import numexpr

    if workload.numexpr is None:
        raise NotImplementedError("not a single expression")
    named = dict(zip(inspect.signature(workload.function).parameters, args))
    return lambda: numexpr.evaluate(workload.numexpr, named)


def _numba(workload: Workload, args: tuple[Any, ...]) -> Runner:
    import numba

    compiled = numba.njit(workload.function, parallel=workload.group != "loops")  # which only slows those
    return lambda: compiled(*args)


def _require_arrays_only(workload: Workload) -> None:
    if workload.group == "loops":
        raise NotImplementedError("it would unroll these loops, for minutes")


def _jax(workload: Workload, args: tuple[Any, ...]) -> Runner:
    """Dense inputs are given in JAX's own array type. A layout that it can't hold costs it the conversion."""
    import jax

    _require_arrays_only(workload)
    jax.config.update("jax_enable_x64", True)
    namespace = types.SimpleNamespace(**{**vars(jax.numpy), "ascontiguousarray": jax.numpy.copy})
    function = types.FunctionType(workload.function.__code__, {**workload.function.__globals__, "np": namespace})
    compiled = jax.jit(function, static_argnums=[i for i, arg in enumerate(args) if isinstance(arg, int)])
    held = [jax.device_put(a) if isinstance(a, np.ndarray) and a.flags.c_contiguous else a for a in args]
    return lambda: jax.block_until_ready(compiled(*held))


def _torch(workload: Workload, args: tuple[Any, ...]) -> Runner:
    import torch

    _require_arrays_only(workload)
    torch.compiler.reset()
    compiled = torch.compile(workload.function, fullgraph=True, dynamic=False)
    return lambda: compiled(*args)


# By the name of the module that each needs.
CONTENDERS = {
    "numpy": _numpy,
    "numexpr": _numexpr,
    "numba": _numba,
    "jax": _jax,
    "torch": _torch,
    "stridewise": _stridewise,
}


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)
    elif value is not None:
        yield np.asarray(value)


def agrees(got: Any, want: Any, rtol: float, same_dtype: bool) -> bool:
    """Whether results agree in shape, values and row-major order. A peer may widen the dtype."""
    ours, theirs = list(_arrays(got)), list(_arrays(want))
    return len(ours) == len(theirs) and all(
        a.shape == b.shape
        and (a.dtype == b.dtype or not same_dtype)
        and (a.flags.c_contiguous or not b.flags.c_contiguous)
        and (np.array_equal(a, b) or np.abs(a - b.astype(np.result_type(b, float))).max() <= rtol * np.abs(b).max())
        for a, b in zip(ours, theirs)
    )


def measure(contender: str, workload: Workload, budget: float) -> dict[str, Any]:
    args = workload.inputs()
    try:
        run = CONTENDERS[contender](workload, args)
        start = time.perf_counter()
        got = run()
        first = time.perf_counter() - start
    except Exception as error:  # a contender that can't run a workload loses only that cell
        return {"note": "-", "why": f"{type(error).__name__}: {error}"[:200]}
    if contender != "numpy":
        fresh = workload.inputs()
        if not agrees((got, args), (workload.function(*fresh), fresh), workload.rtol, contender == "stridewise"):
            return {"note": "wrong"}
        time.sleep(0.12)  # lets the BLAS threads of that check stop spinning
    cell: dict[str, Any] = {"seconds": seconds_per_call(run, budget), "first": first}
    if contender == "stridewise":
        cell["parallelism"] = parallelism(workload.function, args)
    return cell


def work(contender: str, budget: str, names: Sequence[str]) -> None:
    warnings.simplefilter("ignore")
    for name in names:
        print(json.dumps([name, measure(contender, WORKLOADS[name], float(budget))]), flush=True)


if __name__ == "__main__":
    work(sys.argv[1], sys.argv[2], sys.argv[3:])
