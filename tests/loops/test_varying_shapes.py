"""Every function of docs/jit.md, on arrays whose lengths are not known until the call runs, and may be 0 or 1."""

import linecache
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from judge import judge

import stridewise as sw

sys.path.append(str(Path(__file__).parents[1] / "programs"))
from test_options import ARGUMENTS, FUNCTIONS, SCOPE, UFUNCS, Function

pytestmark = pytest.mark.filterwarnings("ignore")
UNSAFE = "as_strided"  # with which NumPy would read past a shortened array


def shortened(name, cut):
    """The usual call, with each array cut to a length that comes from data."""
    text = (function := Function(name)).call(*function.given)
    names = [x for x in ARGUMENTS if re.search(rf"(?<![\w.']){x}(?![\w='])", text)]
    cuts = "".join(f"    {x} = {x}[{cut}]\n" for x in names if np.ndim(ARGUMENTS[x]))
    source, file = f"def f(length, {', '.join(names)}):\n{cuts}    return {text}, length + 1\n", f"<{name} {cut}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), scope := dict(SCOPE))
    return scope["f"], [ARGUMENTS[x] for x in names]


def check(name, cut, backend):
    function, arguments = shortened(name, cut)
    compiled = sw.jit(function, backend=backend)
    for length in (4, 2, 1, 0):
        judge(function, np.array([length, 0]), *arguments, compiled=compiled, rtol=1e-5, raises=None)


@pytest.mark.parametrize("name", [name for name in (*FUNCTIONS, *UFUNCS) if UNSAFE not in name and "scipy" not in name])
def test_a_function_on_any_length(name):
    check(name, ": length[0]", "reference")


def written_through(a, length):
    a[:, : length[0]].ravel()[:2] = 7
    part = a[length[0] - 1 :, : length[0]].reshape(-1)
    a += 1
    return part.sum()


@pytest.mark.parametrize("length", [1, 2, 4])
def test_a_reshape_is_a_view_for_some_lengths(length):
    judge(written_through, np.ones((3, 4)), np.array([length, 0]), compiled=sw.jit(written_through))


def test_such_a_reshape_compiles_if_it_is_only_read():
    for length in (1, 2, 4):
        judge(lambda a, n: a[:, : n[0]].ravel().argmax(), np.eye(3, 4, 1), np.array([length, 0]))


@pytest.mark.parametrize("name", ["np.outer", "np.concatenate", "np.matmul", "np.argmax", "np.cumsum", "np.roll"])
def test_kernels_on_any_length(name):
    check(name, "..., : length[0]", "cpu")
