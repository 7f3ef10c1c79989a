"""Code for CPUs that this one need not be: which instructions it selects, and that its schedules are right."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from judge import judge
from random_programs import Program

import stridewise as sw
from stridewise.cli.bench.kernels import attention, dense_copy, gelu, layer_norm, matmul, softmax
from stridewise.codegen import target

LEVELS = {level.name: level for level in target.LEVELS}


@pytest.fixture
def pretend(monkeypatch):
    def choose(level):
        monkeypatch.delenv("STRIDEWISE_ISA", raising=False)
        monkeypatch.setattr(target, "available", lambda: (level,))
        target.host.cache_clear()

    yield choose
    target.host.cache_clear()


def wide_product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def widen(x):
    return x.astype(np.float32) * 2


def matrices(*dtypes):
    return [np.ones((300, 300), dtype) for dtype in dtypes]


ROWS, COLUMNS, HALVES = matrices("f4"), [np.ones((300, 300), "f4").T], matrices("f2")
ZMM, NEON = r"[^\n]*%zmm", r"\s+v\d+\.4s"


@pytest.mark.parametrize(
    "level, extras, function, args, wanted",
    [
        ("avx512", "", gelu, ROWS, [rf"vfmadd\d+ps{ZMM}", r"\{%k\d\}"]),
        ("avx512", "", softmax, ROWS, [f"vmaxps{ZMM}", f"vaddps{ZMM}"]),
        ("avx512", "", widen, HALVES, [f"vcvtph2ps{ZMM}"]),
        ("avx512", "", dense_copy, COLUMNS, ["unpck"]),
        ("avx512", "", matmul, matrices("f4", "f4"), [f"vfmadd231ps{ZMM}"]),
        ("avx512", "", wide_product, matrices("u1", "i1"), [f"vpmaddwd{ZMM}"]),
        ("avx512", "avx512vnni", wide_product, matrices("u1", "i1"), [f"vpdpbusd{ZMM}"]),
        ("avx2", "", wide_product, matrices("i1", "i1"), [r"vpmaddwd[^\n]*%ymm"]),
        ("avx2", "avxvnni", wide_product, matrices("i1", "i1"), [r"vpdpbusd[^\n]*%ymm"]),
        ("neon", "", gelu, ROWS, [f"fmla{NEON}"]),
        ("neon", "", softmax, ROWS, [f"fmax(nm)?{NEON}", f"fadd{NEON}"]),
        ("neon", "", widen, HALVES, [f"fcvtl{NEON}"]),
        ("neon", "", dense_copy, COLUMNS, [r"(zip|trn|uzp)[12]\s"]),
        ("neon", "", matmul, matrices("f4", "f4"), [f"fmla{NEON}"]),
        ("neon", "", wide_product, matrices("i1", "i1"), [rf"mlal?2?{NEON}"]),
        ("neon", "dotprod", wide_product, matrices("i1", "i1"), [f"sdot{NEON}"]),
        ("neon", "dotprod", wide_product, matrices("u1", "u1"), [f"udot{NEON}"]),
    ],
)
def test_each_level_selects_its_instructions(pretend, level, extras, function, args, wanted):
    pretend(replace(LEVELS[level], features=LEVELS[level].features | set(extras.split())))
    assembly = sw.jit(function, strict=True).explain(*args).assembly()
    assembly = re.sub(r"(\w+)\.4s\s+(v\d+)", r"\1 \2.4s", assembly)  # Apple's spelling
    assert [pattern for pattern in wanted if not re.search(pattern, assembly)] == []
    assert "pmaddubsw" not in assembly and (extras or not re.search(r"vpdp|\b[su]dot\b", assembly))


# AVX-512's lanes, tiles and masks in plain IR, which LLVM splits into what this CPU has.
SIXTEEN_LANES = replace(target.GENERIC, name="avx512", vector_bytes=64, registers=32, masked_sizes=(1, 2, 4, 8))


@pytest.mark.parametrize("level", [target.GENERIC, SIXTEEN_LANES], ids=["no tuned path", "sixteen lanes"])
def test_schedules_that_need_no_particular_cpu(pretend, level):
    pretend(level)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 37, 83), np.float32)
    judge(attention, x, x[::-1], x, rtol=1e-4)
    judge(layer_norm, x[0].T, x[1, :, 0], x[2, :, 0], rtol=1e-5)
    judge(lambda x: dense_copy(x.transpose(0, 2, 1)).astype(np.float16), x)
    judge(wide_product, *rng.integers(-128, 128, (2, 70, 70), np.int8))
    for seed in range(6):
        Program(random.Random(seed)).check()
