"""The benchmark's kernels: their answers, the bytes that they move, and what NVIDIA's assembler makes of them."""

import re

import numpy as np
import pytest
import small_workloads
from nvidia_tools import spills

import stridewise as sw
from stridewise.cli import main
from stridewise.cli.bench.kernels import KERNELS

# The others need more than one pass over their data, or do more arithmetic than their bytes can hide.
READ_ONCE = {name for name, case in KERNELS.items() if case.group != "matmul"} - {"standardize", "nearest_distance"}


@pytest.mark.parametrize("name", KERNELS)
def test_workloads(stand_in, name):
    _, by_block, by_launch = small_workloads.run(name, stand_in)
    if stand_in and name in READ_ONCE:
        assert 0.99 <= by_launch <= by_block <= 1.15


@pytest.mark.parametrize("name", ["haversine", "copy_permuted", "layer_norm", "attention"])
def test_ptxas_takes_the_kernels_of_full_sizes_with_no_spills(name):
    case = KERNELS[name]
    ptx = sw.jit(case.function, backend="cuda").explain(*case.inputs()).assembly()
    modules = ["//" + module for module in ptx.split("// kernel ")[1:]]
    assert modules and not np.any([spills(module, each)[0] for module in modules for each in ("sm_80", "sm_90")])


def test_the_bench_checks_and_times_a_row(capsys, monkeypatch):
    monkeypatch.setattr("stridewise.cli.bench.cuda.COPIED", 1 << 16)
    command = ["bench", "--backend", "cuda", "--contenders", "stridewise", "--seconds", "0", "gelu_256"]
    assert main(command) == 0
    assert re.search(r"gelu_256 +[\d.]+ +\d+%", capsys.readouterr().out)
    monkeypatch.setattr(sw, "jit", lambda function, **_: lambda x: x)
    assert main(command) == 1 and "gelu_256: wrong" in capsys.readouterr().out
