"""The simulator itself: on CUDA C that NVIDIA's compiler has turned into PTX, and on planted faults.

On a real device the kernels with known answers run there, and so check the simulator's reading of each instruction.
"""

import ctypes

import numpy as np
import pytest
from nvidia_tools import compile_cuda_c
from simulator import Fault
from simulator.machine import Traffic
from tensors import own_stream, tensor

from stridewise.backends.cuda import driver
from stridewise.backends.cuda.driver import call

rng = np.random.default_rng(0)
PRELUDE = "typedef unsigned u32; typedef unsigned long long u64; typedef long long i64;\n#define ALL 0xffffffffu\n"


def run(parameters, body, *args, blocks=1, threads=256, edit=lambda ptx: ptx):
    """The arrays among the arguments, after the kernel. In its body `t` is the thread's number, and `i` its grid's."""
    start = "int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;"
    ptx = edit(compile_cuda_c(f'{PRELUDE}extern "C" __global__ void kernel({parameters}) {{ {start} {body} }}'))
    given = [tensor(x) if isinstance(x, np.ndarray) else x for x in args]
    words = [ctypes.c_int64(getattr(x, "address", x)) for x in given]
    pointers = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    with driver.device(0).current():
        function = call("cuModuleGetFunction", call("cuModuleLoadData", ptx.encode() + b"\0"), b"kernel")
        call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, own_stream(0), ctypes.addressof(pointers), 0)
    return [x.numpy() for x in given if hasattr(x, "numpy")]


def test_a_loop_over_the_grid():
    x, y = rng.standard_normal((2, 3001), np.float32)
    body = "for (; i < n; i += gridDim.x * blockDim.x) y[i] = 3 * x[i] + y[i];"
    np.testing.assert_array_equal(run("float *x, float *y, int n", body, x, y, 3001, blocks=3)[1], 3 * x + y)


def test_threads_that_diverge():
    body = "int steps = 0; for (u64 n = i + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2; out[i] = steps;"
    [steps] = run("int *out", body, np.zeros(128, np.int32), threads=128)
    assert steps[[0, 5, 26, 96]].tolist() == [0, 8, 111, 118]  # of the Collatz sequences from 1, 6, 27 and 97


TREE = """__shared__ int s[256]; s[t] = x[i]; __syncthreads();
    for (int half = 128; half; half /= 2) { if (t < half) s[t] += s[t + half]; BARRIER; }
    if (t == 0) out[blockIdx.x] = s[0];"""


def test_a_tree_in_shared_memory():
    x, body = rng.integers(-99, 99, (5, 256), np.int32), TREE.replace("BARRIER", "__syncthreads()")
    np.testing.assert_array_equal(run("int *x, int *out", body, x, np.zeros(5, np.int32), blocks=5)[1], x.sum(1))


def test_a_tiled_transpose():
    body = """__shared__ double tile[16][17]; int a = t % 16, b = t / 16;
        int u = blockIdx.x % 3 * 16, v = blockIdx.x / 3 * 16;
        tile[b][a] = x[(v + b) * 48 + u + a]; __syncthreads(); out[(u + b) * 32 + v + a] = tile[a][b];"""
    x = rng.standard_normal((32, 48))
    np.testing.assert_array_equal(run("double *x, double *out", body, x, np.zeros((48, 32)), blocks=6)[1], x.T)


def test_shuffles_votes_and_matches():
    body = """int v = x[t], sum = v, run = v;
        for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(ALL, sum, d);
        for (int d = 1; d < 32; d *= 2) { int lower = __shfl_up_sync(ALL, run, d); if (t % 32 >= d) run += lower; }
        out[t] = sum; out[64 + t] = run; out[128 + t] = __shfl_sync(ALL, v, t + 37);
        out[192 + t] = __shfl_down_sync(ALL, v, 3, 8); out[256 + t] = __any_sync(ALL, t == 40);
        out[320 + t] = __popc(__match_any_sync(ALL, (u64)v << 32) & (1u << t % 32) - 1);"""
    x, lane = rng.integers(0, 9, (2, 32), np.int32), np.arange(32)
    expected = [x.sum(1, keepdims=True), x.cumsum(1), np.roll(x, -5, 1), x[:, np.where(lane % 8 < 5, lane + 3, lane)]]
    expected += [[[0], [1]], np.tril(x[:, :, None] == x[:, None], -1).sum(2)]
    _, got = run("int *x, int *out", body, x, np.zeros((6, 2, 32), np.int32), threads=64)
    np.testing.assert_array_equal(got, np.broadcast_arrays(*expected))


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTEGERS = {
    "a / b": quotient,
    "a % b": lambda a, b: a - quotient(a, b) * b,
    "(u64)a / 1000": lambda a, b: a % 2**64 // 1000,
    "__mul64hi(a, b)": lambda a, b: a * b >> 64,
    "__umul64hi(a, b)": lambda a, b: (a % 2**64) * (b % 2**64) >> 64,
    "__umulhi(a, b)": lambda a, b: (a % 2**32) * (b % 2**32) >> 32,
    "a >> (b & 63)": lambda a, b: a >> (b & 63),
    "(u64)a >> (b & 63)": lambda a, b: a % 2**64 >> (b & 63),
    "(signed char)(a >> 9) * (i64)(unsigned short)b": lambda a, b: (((a >> 9) + 128) % 256 - 128) * (b % 2**16),
    "__clzll((u64)a >> (b & 63))": lambda a, b: 64 - (a % 2**64 >> (b & 63)).bit_length(),
    "__brevll(a)": lambda a, b: int(f"{a % 2**64:064b}"[::-1], 2),
    "__byte_perm(a, b, 0x7250)": lambda a, b: a & 0xFF00FF | b & 0xFF00FF00,
    "__funnelshift_l(a, b, 7)": lambda a, b: (b << 7 | a % 2**32 >> 25) % 2**32,
    "min(a, b) ^ max((u64)a, (u64)b)": lambda a, b: min(a, b) ^ max(a % 2**64, b % 2**64),
}


def test_integer_arithmetic():
    a, b = rng.integers(-(2**63), 2**63, (2, 256)) >> rng.integers(0, 50, (2, 256))
    body = "i64 a = x[t], b = y[t];" + "".join(f"out[{256 * n} + t] = {text};" for n, text in enumerate(INTEGERS))
    *_, got = run("i64 *x, i64 *y, u64 *out", body, a, b, np.zeros((len(INTEGERS), 256), np.uint64))
    for (text, function), row in zip(INTEGERS.items(), got.tolist()):
        assert row == [function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist())], text


def test_rounding_and_conversions():
    x = np.array([1 + 2**-30, 2.5, -3.5, 1e30, -0.0, 1 + 2**-24 + 2**-50])
    texts = "fma(v, 1 - 0x1p-30, -1)", "rint(v)", "(int)v", "(float)v", "fmax(v, 0.0)", "copysign(2.0, v)", "v != v"
    body = "if (t >= 6) return; double v = x[t];" + "".join(f"out[{6 * n} + t] = {x};" for n, x in enumerate(texts))
    _, got = run("double *x, double *out", body, x, np.zeros((len(texts), 6)), threads=32)
    assert got[0, 0] == -(2.0**-60) and got[1, 1:3].tolist() == [2, -4] and got[2, 1:4].tolist() == [2, -3, 2**31 - 1]
    assert got[3, 5] == 1 + 2**-23 and not np.signbit(got[4, 4]) and got[5, 3:5].tolist() == [2, -2]


FAULTS = [
    ("out of bounds", "x[i + 1] = 0;"),
    ("out of bounds", "out[i] = x[i - 1];"),
    ("out of bounds", "__shared__ int s[256]; s[t] = t; __syncthreads(); out[i] = s[t + x[0] + 1];"),
    ("misaligned", "if (i == 0) *(int4 *)out = *(int4 *)(x + 1);"),
    ("never written", "__shared__ int s[256]; if (t < 255) s[t] = t; __syncthreads(); out[i] = s[255 - t];"),
    ("race", "out[i / 2] = i;"),
    ("race", "out[t] = i;"),
    ("race", "out[i] = t; __syncthreads(); x[i] = out[511 - i];"),  # a barrier does not order two blocks
    ("race", "int v = x[i ^ 64]; x[i] = v + 1;"),
    ("race", "__shared__ int s[256]; s[t] = t; __syncwarp(); out[i] = s[t ^ 32];"),
    ("race", "out[i] = ((short *)x)[2 * (i ^ 1) + 1]; ((char *)x)[4 * i + 3] = 0;"),
    ("race", TREE.replace("BARRIER", "")),
    ("deadlock", "if (t < 64) { __syncthreads(); out[i] = 1; } else { x[i] = 2; __syncthreads(); }"),
    ("has ended", "if (t == 3) return; out[i] = __shfl_sync(ALL, t, 3);"),
    ("division by zero", "out[i] = 5 / x[i];"),
    ("unknown instruction", "if (x[i]) out[i] = __sinf(t);"),
]


@pytest.mark.parametrize(("fault", "body"), FAULTS)
def test_a_planted_fault_is_found(simulator, fault, body):
    with pytest.raises(Fault, match=fault):
        run("int *x, int *out", body, np.zeros(512, np.int32), np.zeros(512, np.int32), blocks=2)


def test_arithmetic_that_the_assembler_may_fuse_is_refused(simulator):
    with pytest.raises(Fault, match=r"unknown instruction: mul\.f32"):
        run("float *x", "x[t] *= 3;", np.ones(256, np.float32), edit=lambda ptx: ptx.replace("mul.rn", "mul"))


def test_sectors_are_counted(simulator):
    simulator.traffic = traffic = Traffic()
    run("int *x, int *out", "out[i] = x[t * 8];", np.zeros(2048, np.int32), np.zeros(512, np.int32), blocks=2)
    assert (traffic.requested, traffic.by_block, traffic.by_launch) == (512 * 36, 512 * 36, 256 * 32 + 512 * 4)


def test_the_stand_in_takes_only_what_the_real_bindings_do(simulator):
    with pytest.raises(TypeError):
        call("cuMemFreeAsync", 1)
    with pytest.raises(Exception, match="INVALID_CONTEXT"):
        call("cuStreamSynchronize", 1)
