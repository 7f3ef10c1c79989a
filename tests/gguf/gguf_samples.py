"""Random blocks and tiny files. The gguf package writes them and says what they mean, so ours has an outside judge."""

import gguf
import numpy as np
from judge import fenced

import stridewise as sw

# Every block type that the package can dequantise.
TYPES = [kind.name for kind in gguf.quants._type_traits if kind.name != "BF16"]
# One of each kind of field and of coefficient.
KINDS = ["Q8_0", "Q4_0", "Q5_1", "Q2_K", "Q4_K", "Q6_K", "IQ4_NL", "NVFP4", "IQ2_XS"]
_HALVES = {"Q4_1": [0, 1], "Q5_1": [0, 1], "Q4_K": [0, 1], "Q5_K": [0, 1], "Q2_K": [-2, -1]}
_HALVES |= {name: [-1] for name in ("Q3_K", "Q6_K", "TQ1_0", "TQ2_0")}


def ggml_type(name):
    return gguf.GGMLQuantizationType[name]


def block_of(name):
    return gguf.GGML_QUANT_SIZES[ggml_type(name)][0]


def random_bytes(name, shape, rng, tame=True):
    """Rows of blocks, in which every bit is random. If `tame`, the scales make weights of about 0.1."""
    block, itemsize = gguf.GGML_QUANT_SIZES[ggml_type(name)]
    blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // block, itemsize), np.uint8)
    rows = blocks.reshape(*shape[:-1], shape[-1] // block * itemsize)
    if not (tame and blocks.size):
        return rows
    if name == "MXFP4":
        blocks[..., 0] = 120 + blocks[..., 0] % 4
    elif name == "NVFP4":
        blocks[..., :4] %= 24
    elif name == "IQ1_M":  # the top nibble of its float16
        blocks[..., -1] = blocks[..., -1] & 0x8F | 0x20
    else:
        halves, places = blocks.view(np.float16), _HALVES.get(name, [0])
        halves[..., places] = rng.uniform(-1, 1, (*halves.shape[:-1], len(places)))
        halves[..., places] *= np.float16(0.1 / dequantized(name, rows).std())
    return rows


def dequantized(name, rows):
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(rows, ggml_type(name))


def rounded(x):
    """Activations as int8 holds them: as ggml's Q8_0 does, but with a float32 scale."""
    groups = x.reshape(len(x), -1, 32)
    largest = np.maximum(abs(groups).max(-1, keepdims=True), np.float32(1e-45))
    return (np.rint(groups / largest * 127) * (largest / 127)).reshape(x.shape)


def sample(name, shape, tame=True, at_end=True, **options):
    """A Tensor that lies flush against an unreadable page, and its values."""
    rows = random_bytes(name, shape, np.random.default_rng(0), tame)
    return sw.Tensor(fenced(rows, at_end)[0], sw.Layout(shape, dtype=name), **options), dequantized(name, rows)


def write(path, tensors, fill=lambda writer: None, architecture="llama"):
    """Each tensor is an array, or the name of a type and the bytes of its rows."""
    writer = gguf.GGUFWriter(path, architecture)
    fill(writer)
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[1], raw_dtype=ggml_type(tensor[0]))
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
