"""Hundreds of everyday NumPy idioms, each timed beside NumPy at sizes from ten elements to ten million.

    python benchmarks/idioms.py [GROUP or TEXT ...] [--sizes 10,1000] [--float float32]

The idioms are in idioms.txt. Each answer is checked first. A cell is NumPy's time plus 2 µs, over ours, and the exit
status is 1 if any is below `--worst`.
"""

import argparse
import ast
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import stridewise as sw

SLACK = 2e-6  # what a compiled call may cost beyond the plain one


def operands(n, real):
    """What each name holds, as a function that makes it. Large ones have about `n` elements."""
    rng = np.random.default_rng(0)
    side, edge = max(round(n**0.5), 4), max(round(n ** (1 / 3)), 3)
    square = max(round((n / 3) ** 0.5), 2), max(round((n / 128) ** 0.5), 2)

    def floats(*shape, dtype=real):
        return lambda: (rng.random(shape) + 0.5).astype(dtype)

    def integers(high, *shape, dtype=np.int64):
        return lambda: rng.integers(1, high, shape, dtype)

    def chance(share, *shape):
        return lambda: rng.random(shape) < share

    def circle(*shape):
        return lambda: np.exp(6j * floats(*shape)())

    return {
        "x": floats(n),
        "y": floats(n),
        "half": floats(n, dtype=np.float16),
        "z": circle(n),
        "i": integers(1000, n),
        "j": integers(1000, n),
        "big": integers(2**62, n),
        "short": integers(1000, n, dtype=np.int16),
        "byte": integers(256, n, dtype=np.uint8),
        "m": chance(0.5, n),
        "rare": chance(0.001, n),
        "never": chance(0, n),
        "order": lambda: rng.permutation(n),
        "few": integers(n, 8),
        "a": floats(side, side),
        "b": floats(side, side),
        "waves": circle(side, side),
        "grid": chance(0.5, side, side),
        "row": floats(side),
        "lines": lambda: rng.permutation(side),
        "points": floats(max(n // 3, 4), 3),
        "tall": floats(max(n // 50, 8), 50),
        "wide": floats(5, max(n // 5, 2)),
        "blocks": floats(max(n // 16, 2), 4, 4),
        "cube": floats(edge, edge, edge),
        "batch": floats(8, 16, square[1], square[1]),
        "image": integers(256, square[0], square[0], 3, dtype=np.uint8),
        "table": floats(1000),
        "ladder": lambda: np.sort(floats(1000)()),
        "taps": floats(5),
        "count": lambda: 12345,
    }


def idioms():
    """Each as (group, text)."""
    group = ""
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            group = line.strip("[]")
        elif line and not line.startswith("#"):
            yield group, line


def as_function(text, known):
    """The idiom as a function, and the names of its arguments."""
    [statement] = ast.parse(text).body
    names = sorted({node.id for node in ast.walk(statement) if isinstance(node, ast.Name)} & known)
    namespace = {"np": np, "windows": np.lib.stride_tricks.sliding_window_view}
    exec(f"def idiom({', '.join(names)}): {'return ' * isinstance(statement, ast.Expr)}{text}", namespace)
    return namespace["idiom"], names


def agrees(got, want):
    if isinstance(want, tuple | list):
        return len(got) == len(want) and all(map(agrees, got, want))
    if not isinstance(want, np.ndarray | np.generic):
        return got == want
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if np.array_equal(got, want):
        return True
    scale = want.dtype.kind in "fc" and np.finfo(want.dtype).eps ** 0.4 * np.abs(want).max()
    return bool(scale) and np.allclose(got, want, rtol=0, atol=scale)


def quickest(function, args, budget):
    """The seconds of the quickest of the calls that fit the budget, three at least."""
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        function(*args)
        samples.append(time.perf_counter() - start)
    return min(samples)


def measure(function, compiled, data, options):
    """NumPy's seconds and ours; None if our answer, or what we leave in the arguments, is wrong."""
    ours, theirs = ([np.copy(x) if isinstance(x, np.ndarray) else x for x in data] for _ in range(2))
    if not agrees([compiled(*ours), *ours], [function(*theirs), *theirs]):
        return None
    plain, fast = np.inf, np.inf
    for _ in range(3):  # a low cell is timed again, since a busy machine only ever adds time
        fast = min(fast, quickest(compiled, ours, options.seconds))
        plain = min(plain, quickest(function, ours, options.seconds))
        if (plain + SLACK) / fast >= options.worst:
            break
    return plain, fast


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("select", nargs="*", help="groups, or pieces of an idiom's text (default: all)")
    parser.add_argument("--sizes", default="10,1e3,1e5,1e7")
    parser.add_argument("--float", default="float64", choices=["float32", "float64"])
    parser.add_argument("--seconds", type=float, default=0.005, help="time each cell this long")
    parser.add_argument("--worst", type=float, default=0.9)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = [int(float(size)) for size in options.sizes.split(",")]
    makers, made = {n: operands(n, options.float) for n in counts}, {}
    ratios, low, groups = [], [], dict(idioms())
    print("".join(f"{n:>11,}" for n in counts))
    for group, text in idioms():
        if options.select and not any(
            word == group or (word in text and word not in groups) for word in options.select
        ):
            continue
        function, names = as_function(text, makers[counts[0]].keys())
        compiled, cells = sw.jit(function), []
        for n in counts:
            made |= {(n, name): makers[n][name]() for name in names if (n, name) not in made}
            times = measure(function, compiled, [made[n, name] for name in names], options)
            ratio = (times[0] + SLACK) / times[1] if times else 0
            cells.append(f"{ratio:10.2f}{'*' if ratio < options.worst else ' '}" if times else f"{'wrong':>10}*")
            ratios += [ratio] if times else []
            if ratio < options.worst:
                detail = "{:.4g} µs in NumPy, {:.4g} here".format(*(1e6 * t for t in times)) if times else "wrong"
                low.append((ratio, f"{text}  at {n:,}: {detail}"))
        print(*cells, " ", text, sep="", flush=True)
    print(
        f"{len(ratios)} cells: geometric mean {statistics.geometric_mean(ratios):.2f}, {len(low)} below {options.worst}"
    )
    for ratio, line in sorted(low):
        print(f"{ratio:10.2f}  {line}")
    return int(bool(low))


if __name__ == "__main__":
    sys.exit(main())
