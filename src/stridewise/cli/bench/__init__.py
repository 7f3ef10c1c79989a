"""``stridewise bench``: workloads timed beside NumPy and any installed peer, each answer checked first."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

import stridewise
from stridewise.cli.bench import chart
from stridewise.codegen.target import host
from stridewise.errors import Error

Cell = dict[str, Any]


def main(argv: Sequence[str]) -> int:
    from stridewise.cli.bench.contenders import CONTENDERS, WORKLOADS  # not at the top: it also runs as a script

    groups = list(dict.fromkeys(workload.group for workload in WORKLOADS.values()))
    parser = argparse.ArgumentParser(prog="stridewise bench", description=__doc__.split(": ")[1])
    parser.add_argument(
        "select", nargs="*", help=f"workloads, or groups: {', '.join(groups)} (default: all but held_out)"
    )
    parser.add_argument("--contenders", help=f"some of {','.join(CONTENDERS)} (default: all that are installed)")
    parser.add_argument("--seconds", type=float, default=0.1, help="time each cell this long (default: 0.1)")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also draw the speed-ups there")
    parser.add_argument(
        "--backend", choices=("cpu", "cuda"), default="cpu", help="cuda's peers are cupy, jax and torch"
    )
    options = parser.parse_args(argv)
    if options.svg and options.backend == "cuda":
        parser.error("--svg draws only the cpu back end's figures")

    if unknown := [name for name in options.select if name not in (*WORKLOADS, *groups)]:
        raise Error(f"no workload or group is called {unknown[0]!r}; the groups are {', '.join(groups)}")
    selected = {*options.select} or {*groups} - {"held_out"}
    names = [name for name, workload in WORKLOADS.items() if {name, workload.group} & selected]
    cuda = importlib.import_module(f"{__name__}.cuda") if options.backend == "cuda" else None
    installed = [name for name in (cuda.CONTENDERS if cuda else CONTENDERS) if importlib.util.find_spec(name)]
    wanted = [name.strip().lower() for name in options.contenders.split(",")] if options.contenders else installed
    if missing := [name for name in wanted if name not in installed]:
        raise Error(f"{missing[0]!r} is not an installed contender; those are {', '.join(installed)}")
    if cuda:
        return int(cuda.run(names, wanted, options.seconds))

    machine = f"{stridewise.get_num_threads()} threads, {host().name}"
    results: dict[str, dict[str, Cell]] = {name: {} for name in installed if name in (*wanted, "numpy", "stridewise")}
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("", total=len(results) * len(names))
        for contender, cells in results.items():
            progress.update(bar, description=f"{contender:10}")
            for name, cell in _run(contender, names, options.seconds):
                cells[name] = cell
                progress.advance(bar)
    console = Console(width=None if sys.stdout.isatty() else 140)
    console.print(_table(f"ms per call on {machine}", results, names))
    if options.svg:
        _draw(options.svg, f"Speed-up over NumPy on {machine}", results, names)
    failures = {name: cell for name in names if "seconds" not in (cell := results["stridewise"].get(name, {}))}
    for name, cell in failures.items():
        console.print(f"{name}: {cell.get('why') or cell.get('note', 'the process died')}", markup=False)
    return int(bool(failures))


def _run(contender: str, names: Sequence[str], seconds: float) -> Iterator[tuple[str, Cell]]:
    command = [sys.executable, "-m", f"{__name__}.contenders", contender, str(seconds), *names]
    with tempfile.TemporaryDirectory() as cache:  # so that a first call really compiles
        variables = {**os.environ, "STRIDEWISE_CACHE_DIR": cache}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=variables
        ) as process:
            assert process.stdout is not None
            yield from (json.loads(line) for line in process.stdout if line.startswith('["'))


def _times(results: dict[str, dict[str, Cell]], name: str) -> dict[str, float]:
    return {
        contender: cells[name]["seconds"] for contender, cells in results.items() if "seconds" in cells.get(name, {})
    }


def _draw(path: Path, title: str, results: dict[str, dict[str, Cell]], names: Sequence[str]) -> None:
    times = {name: row for name in names if {"numpy", "stridewise"} <= (row := _times(results, name)).keys()}
    try:
        path.write_text(chart.svg(title, times))
    except OSError as error:
        raise Error(f"can't write {path}: {error.strerror}") from None


def _table(title: str, results: dict[str, dict[str, Cell]], names: Sequence[str]) -> Table:
    table = Table("", title=title, box=box.SIMPLE_HEAD)
    rivals = {"vs NumPy": ["numpy"]}
    if len(results) > 2:
        rivals["vs fastest"] = [name for name in results if name != "stridewise"]
    for heading in (*results, *rivals, "parallelism"):
        table.add_column(heading, justify="right")
    ratios: dict[str, list[float]] = {heading: [] for heading in rivals}
    for name in names:
        cells = {contender: results[contender].get(name, {"note": "died"}) for contender in results}
        times = _times(results, name)
        row = [
            f"{1e3 * times[contender]:.4g}" if contender in times else cells[contender]["note"] for contender in cells
        ]
        for heading, others in rivals.items() if {"numpy", "stridewise"} <= times.keys() else ():
            ratios[heading].append(min(times[other] for other in others if other in times) / times["stridewise"])
            row.append(f"[{'green' if ratios[heading][-1] >= 1 else 'red'}]{ratios[heading][-1]:.2f}x")
        if "numpy" in times and (cores := cells["stridewise"].get("parallelism")):
            row.append(f"{cores:.0f}")
        table.add_row(name, *row)
    table.add_section()
    firsts = [[cell["first"] for cell in cells.values() if "first" in cell] for cells in results.values()]
    table.add_row("first call, median", *(f"{1e3 * statistics.median(each):.4g}" if each else "-" for each in firsts))
    means = [f"{statistics.geometric_mean(each):.2f}x" if each else "-" for each in ratios.values()]
    table.add_row("geometric mean", *[""] * len(results), *means, style="bold")
    table.add_row("worst", *[""] * len(results), *(f"{min(each):.2f}x" if each else "-" for each in ratios.values()))
    return table
