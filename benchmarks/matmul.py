"""Time matrix products beside OpenBLAS and oneDNN, and reorders beside a copy.

python benchmarks/matmul.py blas                  large products, beside NumPy's BLAS
python benchmarks/matmul.py shapes                awkward shapes, beside the same
python benchmarks/matmul.py rows docs/matmul.svg  GFLOP/s against M; needs matplotlib
python benchmarks/matmul.py int8 LIBDNNL          beside dnnl_gemm_s8s8s32, given the path of oneDNN's library
python benchmarks/matmul.py reorder               64 MB between plain and blocked tags

If oneDNN is from conda-forge, put its folder in LD_LIBRARY_PATH: it needs the C++ library that came with it.
"""

import ctypes
import sys
import time
from functools import partial

import numpy as np

import stridewise as sw
from stridewise.cli.bench.timing import seconds_per_call
from stridewise.codegen.target import host

random = np.random.default_rng(0)
product = sw.jit(lambda a, b: a @ b, strict=True)


def race(*sides, budget=0.05, rounds=5):
    """Each side is a list of calls. The sides take turns, and each call's best time in seconds is returned."""
    times = [np.full(len(side), np.inf) for side in sides]
    for _ in range(rounds):
        for side, kept in zip(sides, times):
            time.sleep(0.2)  # until the other side's threads have stopped spinning
            np.minimum(kept, [seconds_per_call(call, budget) for call in side], out=kept)
    return times


def report(rival, names, ours, theirs):
    print(f"{'ms per call':40}{'stridewise':>11}{rival:>11}{'speed-up':>11}")
    for name, mine, other in zip(names, ours, theirs):
        print(f"{name:40}{1e3 * mine:11.4g}{1e3 * other:11.4g}{other / mine:10.2f}x")


def operand(text, dtype):
    """From a shape such as 3x20. A final T makes it a transposed view."""
    shape = [int(n) for n in text.removesuffix("T").split("x")]
    x = random.standard_normal(shape, dtype)
    return x.mT.copy().mT if text.endswith("T") else x


def beside_blas(*problems):
    pairs = [[operand(text, dtype) for text in texts] for dtype, *texts in map(str.split, problems)]
    for a, b in pairs:
        want = a @ b
        np.testing.assert_allclose(product(a, b), want, atol=1e-4 * np.abs(want).max())
    report("BLAS", problems, *race(*([partial(f, *pair) for pair in pairs] for f in (product, np.matmul))))


def blas():
    beside_blas(
        *(f"{dtype} {n}x{n} {n}x{n}" for dtype in ("float32", "float64") for n in (512, 1024, 2048)),
        "float32 1024x1024T 1024x1024",
        "float32 1024x1024 1024x1024T",
        "float64 701x653 653x769",
    )


def shapes():
    beside_blas(
        *(f"float32 {n}x{n} {n}x{n}" for n in (16, 50, 100, 257)),
        *(f"float32 {count}x{n}x{n} {count}x{n}x{n}" for count, n in ((100000, 3), (20000, 8), (1000, 32))),
        *("float64 2000x2000 2000", "float64 2000 2000x2000", "float64 100000x10 10", "float64 100000 100000x10"),
        *("float64 1000000 1000000", "float32 50000x64 64x10", "float32 1000x16 16x1000"),
        *("float32 8x100000 100000x8", "float64 50x50000T 50000x50"),
        *("float32 200000x8 8x8", "float32 64x64 64x50000", "float32 8x3000 3000x2000", "float32 30000x128 128x16"),
    )


def rows(path):
    import matplotlib.pyplot as plt

    depth, columns, counts = 768, 3072, np.arange(1, 257)
    a = operand(f"256x{depth}", "float32")
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for plot, (title, suffix) in zip(axes, {"x @ w": "", "x @ w.T": "T"}.items()):
        b = operand(f"{depth}x{columns}{suffix}", "float32")
        sides = ([partial(f, a[:m], b) for m in counts] for f in (product, np.matmul))
        for name, seconds in zip(("stridewise", "OpenBLAS"), race(*sides, budget=0, rounds=3)):
            plot.plot(counts, 2e-9 * counts * depth * columns / seconds, label=name, linewidth=1.2)
        plot.set(title=title, xlabel="M", xlim=(0, 256), xticks=range(0, 257, 32))
        plot.grid(alpha=0.3)
    axes[0].set(ylabel="GFLOP/s", ylim=0)
    axes[0].legend(loc="lower right", frameon=False)
    figure.suptitle(f"float32, K = {depth}, N = {columns}, {sw.get_num_threads()} threads, {host().name}", fontsize=10)
    figure.savefig(path, metadata={"Date": None})


def int8(library):
    gemm = ctypes.CDLL(library).dnnl_gemm_s8s8s32
    char, size, real, pointer = ctypes.c_char, ctypes.c_int64, ctypes.c_float, ctypes.c_void_p
    matrix = pointer, size, ctypes.c_int8
    gemm.argtypes = char, char, char, size, size, size, real, *matrix, *matrix, real, pointer, size, pointer

    def dnnl(a, b, c, offset):
        (m, k), n = a.shape, b.shape[1]
        pa, pb, pc, po = (x.ctypes.data for x in (a, b, c, offset))
        return partial(gemm, b"N", b"N", b"F", m, n, k, 1, pa, k, 0, pb, n, 0, 0, pc, n, po)

    names, ours, theirs, kept = [], [], [], []
    for m, k, n in (131, 768, 768), (1024, 1024, 1024):
        a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((m, k), (k, n)))
        want, c, offset = a.astype(float) @ b, np.empty((m, n), np.int32), np.zeros(1, np.int32)
        ours.append(partial(sw.matmul, a, b, np.empty_like(c)))
        theirs.append(dnnl(a, b, c, offset))
        np.testing.assert_array_equal(ours[-1](), want)
        assert theirs[-1]() == 0
        names.append(f"{m}x{k}:{k}x{n}, oneDNN {(c != want).mean():.0%} wrong")
        kept += c, offset  # oneDNN has only their addresses
    report("oneDNN", names, *race(ours, theirs, budget=0.1))


def reorder():
    names, ours, copies = [], [], []
    for shape, plain, blocked in [
        ((16, 256, 64, 64), "nchw", "nChw16c"),
        ((16, 256, 64, 64), "nchw", "nChw8c"),
        ((16, 256, 64, 64), "nhwc", "nChw16c"),
        ((21, 250, 56, 56), "nchw", "nChw16c"),
        ((1344, 1344, 3, 3), "oihw", "OIhw16i16o"),
        ((4096, 4096), "ab", "BA16a64b"),
        ((4096, 4096), "ab", "BA16a64b4a"),
        ((4096, 4096), "ab", "AB16b16a"),
        ((4090, 4100), "ba", "BA16a64b"),
    ]:
        x = sw.reorder(random.random(shape, np.float32), plain)
        for source, old, new in (x, plain, blocked), (sw.reorder(x, blocked), blocked, plain):
            names.append(f"{'x'.join(map(str, shape))} {old} to {new}")
            ours.append(partial(sw.reorder, source, new))
            copies.append(partial(x.copy, "K"))
    report("copy", names, *race(ours, copies, budget=0, rounds=3))


if __name__ == "__main__":
    commands = {command.__name__: command for command in (blas, shapes, rows, int8, reorder)}
    name, *args = sys.argv[1:] or [""]
    if name not in commands or len(args) != commands[name].__code__.co_argcount:
        sys.exit(__doc__)
    commands[name](*args)
