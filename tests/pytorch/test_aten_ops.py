"""Each op in the table against PyTorch, on awkward shapes and strides, and with no op left to PyTorch."""

import math
import operator
from functools import cache

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from stridewise.compiler.dynamo import compile_graph  # noqa: E402
from stridewise.frontends import aten as frontend  # noqa: E402
from stridewise.frontends.aten.call import RULES, name_of  # noqa: E402

aten, prims = torch.ops.aten, torch.ops.prims
SPECIAL = [0.0, -0.0, math.nan, math.inf, -math.inf, 0.5, -1.0, 2.5, 1.0]


def awkward(values):
    """The same values with the axes in reverse order in memory, gaps between them, and an offset."""
    room = torch.zeros([2 * n + 1 for n in reversed(values.shape)], dtype=values.dtype)
    view = room[(slice(1, None, 2),) * values.ndim].permute([*reversed(range(values.ndim))])
    return view.copy_(values)


def floats(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def special(*shape):
    x = floats(*shape)
    x.view(-1)[: 2 * len(SPECIAL) : 2] = torch.tensor(SPECIAL)
    return x


def ints(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(high), dtype=dtype)


def each(names):
    return lambda *args: [operator.attrgetter(name)(aten)(*args) for name in names.split()]


def with_scalar(names, scalar):
    return lambda x: each(names)(x, scalar)


def attention(q, k, v, is_causal=False, **options):
    result, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, is_causal, **options)
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return result, sums, backward(q.flip(3), q, k, v, result, sums, 0.0, is_causal, **options)


COMPARISONS = "eq ne lt le gt ge"
CASES = {
    "exponentials": (each("exp exp2 expm1 log log2 log10 log1p sigmoid silu erf"), special(3, 11)),
    "angles": (each("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"), special(3, 11)),
    "simple": (each("abs neg sign sqrt rsqrt reciprocal relu floor ceil trunc round isnan isinf signbit"), special(33)),
    "simple on ints": (each("abs neg sign sqrt relu floor round bitwise_not logical_not isnan"), ints(-4, 5, 9)),
    "activations": (
        lambda x: [F.gelu(x), F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.2), F.selu(x), F.hardtanh(x, -1, 0.5)],
        floats(5, 7) * 4,
    ),
    "binary": (each("add sub mul div maximum minimum fmax fmin copysign pow"), special(19, 1), special(21)),
    "binary functions": (each("atan2 hypot logaddexp logaddexp2 remainder fmod"), floats(5, 1), floats(9)),
    "scalars": (with_scalar("add.Scalar sub.Scalar mul.Scalar div.Scalar copysign.Scalar", -2.5), ints(-9, 9, 7)),
    "alpha": (lambda a, b: [a.add(b, alpha=3), a.sub(b, alpha=0.5), 2**a, aten.remainder(3, a)], floats(9), floats()),
    "powers": (lambda x: [x**p for p in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)], special(19)),
    "integer powers": (lambda a, b: [a**b, a**2], ints(-3, 4, 9, 1), ints(-2, 5, 11)),
    "divisions": (
        lambda a, b: [
            *(op(a, b, rounding_mode=mode) for op in (torch.div,) for mode in ("floor", "trunc", None)),
            *each("remainder fmod")(a, b),
            *each("remainder.Scalar fmod.Scalar")(a, -3),
            aten.div.Scalar_mode(a * 1.5, 2, rounding_mode="trunc"),
        ],
        ints(-20, 20, 9, 1, dtype=torch.int32),
        torch.tensor([-7, -1, 2, 5], dtype=torch.int8),
    ),
    "bits": (
        lambda a, b: [
            each("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__")(
                a, n
            )
            for n in (b, 3)
        ],
        ints(-99, 99, 5, 1, dtype=torch.int16),
        ints(0, 20, 7, dtype=torch.int16),
    ),
    "bools": (each("add mul maximum logical_and logical_or logical_xor lt"), ints(0, 2, 5, 1) > 0, ints(0, 3, 7) > 0),
    "comparisons": (each(COMPARISONS), special(19, 1), ints(-1, 3, 5)),
    "compared in the tensor's type": (with_scalar(COMPARISONS, 0.1), torch.tensor([0.1, 0.2, 0], dtype=torch.half)),
    "clamp and where": (
        lambda x, y: [x.clamp(-0.5, 1), x.clamp(min=y), x.clamp(y, -y), torch.where(x > 0, x, y)],
        special(3, 7),
        floats(7),
    ),
    "half types": (
        lambda a, b: [a * b, a + 0.5, b * b, b.sum(0), b.T @ b, b.softmax(1), a.float(), b.to(torch.int8), b.T],
        floats(3, 9, dtype=torch.half),
        floats(3, 9, dtype=torch.bfloat16),
    ),
    "casts": (
        lambda x: [x.to(torch.uint8), x.bool(), x.double(), x.clone(), prims.convert_element_type(x, torch.int32)],
        floats(11) * 9,
    ),
    "views": (
        lambda x: [
            view * 2
            for view in (
                *(x.permute(2, 0, -2), x.transpose(0, -1), x[1].t(), x[:, -2], x[..., 1:-1:2], x[-9:9], x[2:1]),
                *(x[:, None].squeeze(1), x[:1].squeeze((0, 1)), x[:1].expand(2, 4, -1, -1), x.detach(), aten.alias(x)),
                *(x.reshape(5, -1), aten._unsafe_view(x.contiguous(), [7, 15]), *x.split([2, 0, 5], -1), x.flip(0, 2)),
                *(x.diagonal(1, 2, 0), x.diagonal(-9), x.unfold(2, 3, 2)),
            )
        ],
        floats(3, 5, 7),
    ),
    "creation": (
        lambda x: [
            *(
                torch.full((2, 0), 1),
                torch.full_like(x, 7),
                aten.fill(x, 2),
                torch.scalar_tensor(3),
                torch.tensor([1, 2]),
            ),
            *(torch.arange(9, -4, -3), torch.arange(0.5, 2, 0.2), aten.copy(x, x[0].int())),
            prims.iota(4, start=2, step=3, dtype=torch.int32, device="cpu", requires_grad=False),
            *(e.fill_(1) for e in (torch.empty(3), torch.empty_like(x), torch.empty_strided((2, 3), (1, 2)))),
            torch.empty_permuted((2, 3), (1, 0)).fill_(1),
        ],
        floats(3, 5),
    ),
    "joining": (
        lambda x, y: [
            *(torch.cat([x, y, x[:0, 0], x], -1), F.pad(x, (2, -1, 0, 1), value=3)),
            *(x.slice_scatter(y, 1, 1, 5, 2), x.select_scatter(y[:, 0], 1, -1)),
        ],
        floats(3, 5),
        floats(3, 2),
    ),
    "folds": (each("sum prod mean max min any argmax argmin"), floats(3, 1, 11)),
    "folds along an axis": (with_scalar("sum prod mean amax amin max min any argmax argmin", -1), special(9, 5)),
    "folds of ints": (
        with_scalar("sum prod amax max min argmin cumsum cumprod", 0),
        ints(0, 4, 9, 5, dtype=torch.uint8),
    ),
    "folds of bools": (with_scalar("sum amax amin max any cumsum", 1), ints(0, 2, 9, 3) > 0),
    "folds of a scalar": (with_scalar("sum mean amax max argmax cumsum softmax", 0), floats()),
    "folds of nothing": (with_scalar("sum prod mean any cumsum softmax", 1), floats(3, 0)),
    "kept axes": (
        lambda x: [x.sum((0, 2), True), x.any((0, 1)), x.var(1), torch.var_mean(x, (0, 2), correction=0), x.cumsum(1)],
        floats(3, 5, 9) + 100,
    ),
    "softmax": (
        lambda x: [x.softmax(0), x.log_softmax(-1), aten._safe_softmax(x, 1)],
        floats(4, 9).index_fill(0, torch.tensor(1), -math.inf),
    ),
    "norms": (
        lambda x, g, b: [
            *(aten.native_layer_norm(x, [5, 9], None, None, 1e-3), F.layer_norm(x, [9], x[0, 0], x[1, 1])),
            *(
                F.batch_norm(x, b, g * g, g, b),
                aten._native_batch_norm_legit_no_training(x, None, None, b, g * g, 0, 1)[0],
            ),
        ],
        floats(3, 5, 9),
        floats(5),
        floats(5) + 1,
    ),
    "products": (
        lambda a, b: [
            *(a @ b, a[0] @ b[0], a[0] @ b[0, :, 0], a[0, 0] @ a[1, 1], a[0, :, :0] @ b[0, :0]),
            *(torch.addmm(b[0, 0], a[0], b[0], beta=2, alpha=-1), torch.baddbmm(b[0, 0] / 0, a, b, beta=0)),
        ],
        floats(2, 7, 19),
        floats(2, 19, 9),
    ),
    "attention": (
        lambda q, k, mask: [
            attention(q.contiguous(), k, k.flip(2), **options)
            for options in ({"is_causal": True}, {"attn_mask": mask, "scale": 0.3})
        ],
        floats(2, 4, 5, 9),
        floats(2, 2, 7, 9),
        floats(5, 7).index_fill(0, torch.tensor(1), -math.inf),
    ),
    "causal attention in bands": (
        lambda q, k: aten._scaled_dot_product_flash_attention_for_cpu(q.contiguous(), k, k.flip(2), 0.0, True),
        floats(1, 2, 261, 5),
        floats(1, 1, 261, 5),
    ),
    "convolutions": (
        lambda x, w: [
            F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2)),
            F.conv2d(x, w[:, :2], groups=2),
            F.conv2d(x, w.reshape(24, 1, 3, 2), w[..., 0, 0].flatten(), padding=1, groups=4),
            F.conv1d(x[0], w[..., 0].repeat(1, 2, 1)[:, :7], stride=2),
        ],
        floats(2, 4, 7, 9),
        floats(6, 4, 3, 2),
    ),
    "channels last": (
        lambda _, x, w: [
            *(F.conv2d(x, w, w[:, 0, 0, 0], 2, 1, groups=2), F.conv2d(x, w[:4, :1], padding=1, groups=4)),
            *(F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 1, 1)),
        ],
        floats(),
        *(x.to(memory_format=torch.channels_last) for x in (floats(2, 4, 7, 9), floats(6, 2, 3, 2))),
    ),
    "max pools": (
        lambda x: [
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.max_pool2d(x[0], (2, 3), dilation=2, return_indices=True),
            F.max_pool3d(x, 2, return_indices=True),
        ],
        special(2, 3, 6, 9)
        .round()
        .index_fill(2, torch.tensor([4, 5]), -math.inf)
        .index_fill(3, torch.tensor([6, 7]), math.nan),
    ),
    "average pools": (
        lambda x: [
            *(F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=counts) for counts in (True, False)),
            *(F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool3d(x, (2, 1, 3))),
        ],
        floats(2, 3, 6, 9),
    ),
    "reading by index": (
        lambda x, i: [
            *(F.embedding(i.abs(), x[0]), x.index_select(1, i[0].abs()), x.gather(2, i[None].abs())),
            *(x[i], x[:, i, i[0]], x[i[0], :, i[1]], x[i[:0]], aten._unsafe_index(x, [None, i])),
        ],
        floats(4, 5, 7),
        ints(-3, 4, 2, 3),
    ),
    "writing by index": (
        lambda x, i, v: [
            *(x.index_put([i], v[0], accumulate=True), x.index_put([x > 0], v[0, 0]), x.scatter_add(0, i[:, None], v)),
            aten._unsafe_index_put(x, [None, i[:1]], v[:4, :1]),
            *(x.scatter(1, i[None, :1], v), x.scatter(1, i[None], 2.0)),
            *(x.scatter_reduce(0, i[:, None], v, how, include_self=False) for how in ("sum", "prod", "amax", "amin")),
        ],
        floats(4, 5),
        ints(0, 4, 9),
        floats(9, 5),
    ),
}


def sizes(x):
    n, m = x.shape
    lengths = (
        n + m,
        n - 1,
        n * m,
        n // 2,
        n % 3 + 2,
        torch.sym_max(n, m),
        torch.sym_min(n, m),
        aten.sym_numel.default(x),
    )
    return [x[-n + 1 :] * n, (x + 1).view(-1), *(torch.arange(length) for length in lengths)]


def traced(function, *args, mode="fake"):
    pure = torch.func.functionalize(function)
    with torch._dispatch.python.enable_python_dispatcher():
        return make_fx(pure, frontend.decompositions(), tracing_mode=mode)(*args)


@cache
def case(name):
    function, first, *others = CASES[name]
    args = awkward(first), *others
    return traced(lambda *args: torch.utils._pytree.tree_leaves(function(*args)), *args), function, args


@pytest.mark.parametrize("name", CASES)
def test_op_agrees_with_pytorch(name):
    graph, function, args = case(name)
    expected = torch.utils._pytree.tree_leaves(function(*args))
    torch.testing.assert_close(compile_graph(graph, strict=True)(*args), expected, equal_nan=True)


def test_arithmetic_on_sizes():
    run = compile_graph(traced(sizes, floats(5, 7), mode="symbolic"), strict=True)
    for x in (floats(5, 7), floats(8, 3)):
        torch.testing.assert_close(run(x), sizes(x))


def test_every_rule_has_a_case():
    graphs = [*(case(name)[0] for name in CASES), traced(sizes, floats(5, 7), mode="symbolic")]
    assert set(RULES) - {name_of(node.target) for graph in graphs for node in graph.graph.nodes} == set()
