"""Workloads of a kernel or a few, on the inputs that users bring."""

from collections.abc import Callable

import numpy as np

from stridewise.cli.bench.workload import Array, Workload, integers, normal, several


def gelu(x: Array) -> Array:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def two_products(a: Array, b: Array, c: Array, d: Array) -> Array:
    return a * b + c * d


def haversine(lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Array:
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 12742.0 * np.arcsin(np.sqrt(np.minimum(h, 1.0)))


def add_transposed(a: Array, b: Array) -> Array:
    return a + b.T


def dense_copy(a: Array) -> Array:
    return np.ascontiguousarray(a)


def normalize_images(x: Array, mean: Array, std: Array) -> Array:
    return np.ascontiguousarray(((x.astype(np.float32) / 255 - mean) / std).transpose(0, 3, 1, 2))


def blend(a: Array, b: Array) -> Array:
    return 0.25 * a + 0.75 * b


def laplacian(u: Array) -> Array:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias


def standardize(x: Array) -> Array:
    return (x - x.mean(axis=0)) / x.std(axis=0)


def nearest_distance(points: Array, centres: Array) -> Array:
    return np.sqrt(((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=-1)).min(axis=1)


def matmul(a: Array, b: Array) -> Array:
    return a @ b


def dense_gelu(x: Array, w: Array, bias: Array) -> Array:
    y = x @ w.T + bias
    return 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def scores(q: Array, k: Array) -> Array:
    return q @ k.astype(np.float32).transpose(0, 2, 1)


def int8_matmul_sum(a: Array, b: Array, c: Array) -> Array:
    return a.astype(np.int32) @ b.astype(np.int32) + c


def attention(q: Array, k: Array, v: Array) -> Array:
    s = q @ k.transpose(0, 2, 1) * 0.125
    e = np.exp(s - s.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True) @ v


def layer(rows: int) -> Callable[[], tuple[Array, ...]]:
    return lambda: (normal(rows, 768), normal(3072, 768, scale=0.03), normal(3072))


def by_head(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(a.transpose(1, 0, 2) for a in arrays)


GELU = "0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))"
HAVERSINE = "12742 * arcsin(sqrt(minimum(sin((lat2-lat1)/2)**2 + cos(lat1)*cos(lat2)*sin((lon2-lon1)/2)**2, 1)))"
F64 = np.float64

KERNELS = {
    "gelu": Workload("dense", gelu, lambda: (normal(2048, 2048),), GELU),
    "gelu_256": Workload("dense", gelu, lambda: (normal(256),), GELU),
    "two_products": Workload("dense", two_products, lambda: several(4, 1 << 22, dtype=F64), "a*b + c*d"),
    "haversine": Workload("dense", haversine, lambda: several(4, 1 << 20, dtype=F64), HAVERSINE, 1e-7),
    "laplacian": Workload("dense", laplacian, lambda: (normal(2048, 2048, dtype=F64),)),
    "silu_padded_rows": Workload("strided", silu, lambda: (normal(10, 20, 100, 384)[..., :128],), "x / (1 + exp(-x))"),
    "add_transposed": Workload("strided", add_transposed, lambda: several(2, 2048, 2048)),
    "copy_transposed": Workload("strided", dense_copy, lambda: (normal(4096, 4096).T,)),
    "copy_permuted": Workload("strided", dense_copy, lambda: (normal(31, 63, 65, 67).transpose(2, 0, 3, 1),)),
    "normalize_images": Workload(
        "strided",
        normalize_images,
        lambda: (integers(32, 224, 224, 3, dtype=np.uint8), normal(3), 1 + normal(3) ** 2),
    ),
    "blend_step_reversed": Workload(
        "strided",
        blend,
        lambda: (normal(2048, 4096)[:, ::2], normal(2048, 2048)[::-1, ::-1]),
        "0.25*a + 0.75*b",
    ),
    "softmax": Workload("reduce", softmax, lambda: (normal(4096, 1000),)),
    "softmax_columns": Workload("reduce", softmax, lambda: (normal(1000, 4096).T,)),
    "layer_norm": Workload("reduce", layer_norm, lambda: (normal(4096, 768), *several(2, 768))),
    "standardize": Workload("reduce", standardize, lambda: (normal(100_000, 50, dtype=F64),)),
    "nearest_distance": Workload("reduce", nearest_distance, lambda: (normal(20_000, 3), normal(256, 3))),
    "matmul_f32": Workload("matmul", matmul, lambda: several(2, 1024, 1024)),
    "matmul_f64": Workload("matmul", matmul, lambda: (normal(701, 653, dtype=F64), normal(653, 769, dtype=F64))),
    "dense_gelu_m1": Workload("matmul", dense_gelu, layer(1)),
    "dense_gelu_m7": Workload("matmul", dense_gelu, layer(7)),
    "dense_gelu_m128": Workload("matmul", dense_gelu, layer(128)),
    "scores_permuted_f16": Workload(
        "matmul", scores, lambda: by_head((normal(128, 32, 96), normal(128, 32, 96, dtype=np.float16)))
    ),
    "int8_matmul_sum": Workload(
        "matmul",
        int8_matmul_sum,
        lambda: (integers(131, 768, dtype=np.int8), integers(768, 768, dtype=np.int8), np.ones((131, 768), np.int32)),
        rtol=0,
    ),
    "attention": Workload("matmul", attention, lambda: by_head(several(3, 512, 12, 64))),
}
