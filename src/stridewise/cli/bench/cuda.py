"""``stridewise bench --backend cuda``: workloads on arrays that are already on the GPU, timed by its own events."""

from __future__ import annotations

import importlib
import os
import statistics
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import stridewise
from stridewise.backends.cuda import driver, transfers
from stridewise.backends.cuda.driver import Allocation, Device, call
from stridewise.cli.bench.contenders import WORKLOADS, Runner, agrees
from stridewise.cli.bench.workload import Workload
from stridewise.layout import foreign
from stridewise.layout.device import STREAM, DeviceArray, Offer

COPIED = 256 << 20  # bytes, more than any second-level cache holds
MOST_CALLS = 1000


class _Held(Offer):
    """The least array library: it only holds an array, so that the bench needs no other."""

    def __array_namespace__(self) -> Any:
        return types.SimpleNamespace(from_dlpack=lambda offer: offer)


def _placed(device: Device, array: Any) -> Any:
    """A copy of an ndarray on the device, with the same strides."""
    if not isinstance(array, np.ndarray):
        return array
    address, memory = transfers.resident(device, array)
    return _Held(DeviceArray.at(address, array.dtype, array.shape, array.strides, device.number, memory))


def _adopted(device: Device, args: Sequence[Any], library: Any, holds: Callable[[Any], bool]) -> list[Any]:
    """A peer that can't hold a layout is given a dense copy beforehand, at no cost to it."""
    arrays = {n: x if holds(x) else x.copy() for n, x in enumerate(args) if isinstance(x, np.ndarray)}
    return [library.from_dlpack(_placed(device, arrays[n])) if n in arrays else x for n, x in enumerate(args)]


def _with_np(function: Any, namespace: Any) -> Any:
    return types.FunctionType(function.__code__, {**function.__globals__, "np": namespace})


def _stridewise(device: Device, workload: Workload, args: Sequence[Any]) -> Runner:
    compiled, held = stridewise.jit(workload.function, strict=True, backend="cuda"), [_placed(device, x) for x in args]
    return lambda: compiled(*held)


def _cupy(device: Device, workload: Workload, args: Sequence[Any]) -> Runner:
    cupy = importlib.import_module("cupy")
    function, held = _with_np(workload.function, cupy), _adopted(device, args, cupy, lambda x: True)
    return lambda: function(*held)


def _torch(device: Device, workload: Workload, args: Sequence[Any]) -> Runner:
    torch = importlib.import_module("torch")
    torch.compiler.reset()
    torch.set_default_device("cuda")
    compiled = torch.compile(torch.compiler.wrap_numpy(workload.function), fullgraph=True, dynamic=False)
    held = _adopted(device, args, torch, lambda x: min(x.strides, default=0) >= 0)
    return lambda: compiled(*held)


def _jax(device: Device, workload: Workload, args: Sequence[Any]) -> Runner:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it would take most of the GPU's memory
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    namespace = types.SimpleNamespace(**{**vars(jax.numpy), "ascontiguousarray": jax.numpy.copy})
    numbers = [n for n, x in enumerate(args) if isinstance(x, int)]
    compiled = jax.jit(_with_np(workload.function, namespace), static_argnums=numbers)
    held = _adopted(device, args, jax.numpy, lambda x: x.flags.c_contiguous)
    return lambda: compiled(*held)


CONTENDERS = {"cupy": _cupy, "jax": _jax, "torch": _torch, "stridewise": _stridewise}


def _fetched(device: Device, value: Any) -> Any:
    if isinstance(value, tuple | list | dict):
        return [_fetched(device, item) for item in (value.values() if isinstance(value, dict) else value)]
    return transfers.download(device, foreign.as_operand(value)) if foreign.is_on_gpu(value) else value


def seconds_per_call(device: Device, run: Runner, budget: float) -> float:
    """Between two events, round as many calls as fit the budget. Every stream's work lies between them."""

    def timed(count: int) -> float:
        start, stop = call("cuEventCreate", 0), call("cuEventCreate", 0)
        device.catch_up()
        call("cuEventRecord", start, STREAM)
        device.publish()
        for _ in range(count):
            last = run()
        for part in last if isinstance(last, tuple) else (last,):
            getattr(part, "block_until_ready", lambda: None)()  # JAX launches from another thread
        device.catch_up()
        call("cuEventRecord", stop, STREAM)
        call("cuEventSynchronize", stop)
        milliseconds = float(call("cuEventElapsedTime", start, stop))
        for event in (start, stop):
            call("cuEventDestroy", event)
        return milliseconds / 1e3 / count

    return timed(min(max(int(budget / timed(1)), 3), MOST_CALLS))


def _copy_rate(device: Device, budget: float) -> float:
    """Bytes read and written in a second."""
    source, target = Allocation(device, COPIED), Allocation(device, COPIED)
    return 2 * COPIED / seconds_per_call(device, lambda: device.copy(target.address, source.address, COPIED), budget)


def _measure(device: Device, contender: str, workload: Workload, want: Any, budget: float) -> float | str:
    """Seconds, or why there are none."""
    try:
        run = CONTENDERS[contender](device, workload, workload.inputs())
        if not agrees(_fetched(device, run()), want, workload.rtol, contender == "stridewise"):
            return "wrong"
        return seconds_per_call(device, run, budget)
    except Exception as error:  # a contender that can't run a workload loses only that cell
        return f"{type(error).__name__}: {error}"[:200]


def run(names: Sequence[str], contenders: Sequence[str], budget: float) -> int:
    device, peers = driver.device(0), [name for name in contenders if name != "stridewise"]
    table = Table("", title=f"ms per call on the {device.name}", box=box.SIMPLE_HEAD)
    for heading in (*peers, "stridewise", *(f"vs {peer}" for peer in peers), "share of copy rate"):
        table.add_column(heading, justify="right")
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    failures = []
    with device.current():
        rate = _copy_rate(device, budget)
        for name in names:
            workload = WORKLOADS[name]
            want = workload.function(*(args := workload.inputs()))
            *theirs, ours = (_measure(device, each, workload, want, budget) for each in (*peers, "stridewise"))
            row = [f"{1e3 * x:.4g}" if isinstance(x, float) else x if x == "wrong" else "-" for x in (*theirs, ours)]
            if isinstance(ours, str):
                failures.append(f"{name}: {ours}")
            else:
                for peer, seconds in zip(peers, theirs):
                    ratios[peer] += [seconds / ours] if isinstance(seconds, float) else []
                    row.append(f"{seconds / ours:.2f}x" if isinstance(seconds, float) else "-")
                moved = sum(getattr(x, "nbytes", 0) for x in (*args, *(want if isinstance(want, tuple) else [want])))
                row.append("" if workload.group in ("matmul", "programs") else f"{moved / ours / rate:.0%}")
            table.add_row(name, *row)
    table.add_section()
    means = [f"{statistics.geometric_mean(each):.2f}x" if each else "-" for each in ratios.values()]
    table.add_row("geometric mean", *[""] * (len(peers) + 1), *means, style="bold")
    console = Console(width=None if sys.stdout.isatty() else 140)
    console.print(table, f"This GPU copies {rate / 1e9:.0f} GB/s. Arrays that fit in its cache can go faster.")
    for failure in failures:
        console.print(failure, markup=False)
    return int(bool(failures))
