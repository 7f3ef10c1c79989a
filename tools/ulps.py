"""Print the greatest error of each transcendental function, in ULP, over all the instruction sets of this CPU.

python tools/ulps.py [arguments per function]
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import accuracy

from stridewise.codegen import target
from stridewise.layout.dtypes import F32, F64


def worst(name, dtype, count):
    """The greatest error with fused multiply-add, and without."""
    args = accuracy.arguments(name, dtype, count // 20 if accuracy.needs_mpmath(name, dtype) else count)
    truth, found = accuracy.truth(name, args), {True: [], False: []}
    for level in target.available():
        result = accuracy.functions(dtype, level, names=[name])[name](*args)
        found[level.fma].append(accuracy.errors(result, *truth).max())
    return [f"{np.ceil(10 * max(errors)) / 10:.1f}" if errors else "" for errors in found.values()]


def main(count=2_000_000):
    print("| Function | float32 | float32, no FMA | float64 | float64, no FMA |\n|---|--:|--:|--:|--:|")
    for name in accuracy.FUNCTIONS:
        with np.errstate(all="ignore"):
            print(f"| `{name}` |", " | ".join(worst(name, F32, count) + worst(name, F64, count)), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
