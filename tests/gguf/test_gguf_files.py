"""Opening GGUF files, sound and broken."""

import gc
import os
import struct

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf_samples import TYPES, dequantized, random_bytes, write

import stridewise as sw

RNG = np.random.default_rng(0)
METADATA = {
    "uint8": 200,
    "int8": -3,
    "uint16": 60_000,
    "int16": -300,
    "uint32": 2**32 - 1,
    "int32": -(2**31),
    "uint64": 2**64 - 1,
    "int64": -(2**63),
    "float32": 0.5,
    "float64": 0.1,
    "bool": True,
    "string": "naïve 東京",
}
ARRAYS = {"numbers": [1, 2, 3], "words": ["a", "", "ü"], "nested": [[1], [2, 3]]}


def add_metadata(writer):
    for name, value in METADATA.items():
        getattr(writer, f"add_{name}")(name, value)
    for name, value in ARRAYS.items():
        writer.add_array(name, value)


@pytest.fixture
def small(tmp_path):
    tensors = {"plain": np.ones((2, 8), np.float32), "blocks": ("Q8_0", random_bytes("Q8_0", (16, 32), RNG))}
    return write(tmp_path / "small.gguf", tensors, add_metadata)


def test_metadata_of_every_type(small):
    metadata = sw.gguf.load(small).metadata
    assert metadata == {"general.architecture": "llama", **METADATA, **ARRAYS}
    assert all(type(metadata[name]) is type(value) for name, value in METADATA.items())


@pytest.mark.parametrize("alignment", [4, 8, 32, 256])
def test_tensors_are_read_only_views_that_outlive_the_file_object(tmp_path, alignment):
    plain = {code: (RNG.normal(size=(2, 3, 5)) * 9).astype(code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    brain = RNG.normal(size=(3, 7)).astype(ml_dtypes.bfloat16)
    blocks = {name: (name, random_bytes(name, (3, 512), RNG)) for name in TYPES}
    written = {**plain, "bf16": ("BF16", brain.view(np.uint8)), **blocks}
    path = write(tmp_path / "all.gguf", written, lambda writer: writer.add_custom_alignment(alignment))
    tensors = sw.gguf.load(path).tensors
    gc.collect()

    assert list(tensors) == list(written)
    for name, array in {**plain, "bf16": brain}.items():
        np.testing.assert_array_equal(tensors[name], array, strict=True)
        assert type(tensors[name]) is np.ndarray
        assert not tensors[name].flags.writeable
    for name, (_, rows) in blocks.items():
        assert tensors[name].layout.dtype.name.upper() == name
        np.testing.assert_array_equal(np.asarray(tensors[name]), dequantized(name, rows), strict=True)


def test_nothing_is_copied(small):
    tensors, data = sw.gguf.load(small).tensors, small.read_bytes()
    with small.open("r+b") as file:
        file.seek(data.index(np.ones(16, np.float32).tobytes()))
        file.write(bytes(len(data) - file.tell()))
    assert not tensors["plain"].any()
    assert not np.asarray(tensors["blocks"]).any()


@pytest.mark.parametrize("kind", list(gguf.GGMLQuantizationType), ids=lambda kind: kind.name)
def test_every_type_has_ggmls_number(tmp_path, kind):
    block, itemsize = gguf.GGML_QUANT_SIZES[kind]
    path = write(tmp_path / "one.gguf", {"w": (kind.name, np.zeros((2, 3 * itemsize), np.uint8))})
    tensor = sw.gguf.load(path).tensors["w"]
    assert tensor.shape == (2, 3 * block)
    assert (tensor.layout if block > 1 else sw.Layout.of(tensor)) == sw.Layout(tensor.shape, dtype=kind.name)


def test_a_file_without_tensors(tmp_path):
    assert sw.gguf.load(write(tmp_path / "none.gguf", {})).tensors == {}


def test_every_truncation_is_refused(small):
    for length in reversed(range(small.stat().st_size)):
        os.truncate(small, length)
        with pytest.raises(sw.gguf.FormatError, match=r"small\.gguf: .*(truncated|not a GGUF file)"):
            sw.gguf.load(small)


def test_any_corrupt_byte_gives_an_error_or_tensors_that_can_be_read(small):
    data, refused = small.read_bytes(), 0
    for place in range(data.index(b"blocks") + 40):
        for value in (0, 1, 0x7F, 0xFF):
            with small.open("r+b") as file:  # emptying it first would make some file systems wait for the disk
                file.write(data[:place] + bytes([value]) + data[place + 1 :])
            try:
                tensors = sw.gguf.load(small).tensors
            except sw.gguf.FormatError:
                refused += 1
                continue
            assert all(len(getattr(x, "storage", x).tobytes()) < len(data) for x in tensors.values())
            del tensors
    assert refused > 500


def string(text):
    return struct.pack("<Q", len(text)) + text


def header(keys=(), tensors=(), version=3):
    return struct.pack("<4sIQQ", b"GGUF", version, len(tensors), len(keys)) + b"".join([*keys, *tensors]) + bytes(512)


def entry(extents=(32,), kind=0, offset=0, name=b"w"):
    return string(name) + struct.pack(f"<I{len(extents)}QIQ", len(extents), *extents, kind, offset)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\3\4" + bytes(99), "not a GGUF file"),
        (header(version=1), "version 1 can't be read"),
        (header(version=3 << 24), "big-endian"),
        (header([string(b"k") + struct.pack("<I", 13)]), "key 'k' has a value of the unknown type 13"),
        (header([string(b"k") + struct.pack("<IIQ", 9, 10, 2**63)]), "key 'k' reaches past the end"),
        (header([string(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000]), "nested more than 16"),
        (header([string(b"k") + bytes(5)] * 2), "key 'k' appears twice"),
        (header([string(b"general.alignment") + struct.pack("<II", 4, 0)]), "not a positive multiple of 8"),
        (header([string(b"general.alignment") + struct.pack("<II", 4, 12)]), "not a positive multiple of 8"),
        (header([string(b"k") + struct.pack("<IB", 7, 2)]), "key 'k' has the bool 2"),
        (header(tensors=[entry(), entry(offset=96, name=b"v")]), "'w' and 'v' overlap"),
        (header(tensors=[entry()] * 2), "tensor 'w' appears twice"),
        (header(tensors=[entry(kind=4)]), "tensor 'w' has the unknown type 4"),
        (header(tensors=[entry((1,) * 5)]), "5 axes"),
        (header(tensors=[entry(offset=4)]), "not a multiple of 32"),
        (header(tensors=[entry(offset=2**62)]), "tensor 'w' ends at byte"),
        (header(tensors=[entry((32, 999), kind=8)]), "tensor 'w' ends at byte 34,0"),
        (header(tensors=[entry((2**40, 2**40))]), "too large"),
        (header(tensors=[entry((0, 2**64 - 1))]), "does not fit"),
        (header(tensors=[entry((0, 2**62, 2**62))]), "tensor 'w'"),
        (header(tensors=[entry((2**62, 0, 2**62), kind=2)]), "tensor 'w'"),
        (header(tensors=[entry((33,), kind=2)]), "not a whole number of blocks"),
        (header(tensors=[entry((), kind=2)]), "tensor 'w'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_names_the_fault(tmp_path, data, message):
    (path := tmp_path / "bad.gguf").write_bytes(data)
    with pytest.raises(sw.Error, match=message):
        sw.gguf.load(path)


def test_an_alignment_that_is_no_power_of_two(tmp_path):
    start = header([string(b"general.alignment") + struct.pack("<II", 4, 24)], [entry((2,), offset=24)])[:96]
    (path := tmp_path / "odd.gguf").write_bytes(start + np.arange(8, dtype="<f4").tobytes())
    assert sw.gguf.load(path).tensors["w"].tolist() == [6, 7]


def test_types_that_are_newer_than_the_gguf_package(tmp_path):
    (path := tmp_path / "new.gguf").write_bytes(header(tensors=[entry((64,), 42), entry((3,), 43, 32, b"v")]))
    w, v = sw.gguf.load(path).tensors.values()
    assert (w.layout.dtype.name, v.dtype) == ("q2_0", ml_dtypes.float8_e4m3fn)


def test_bad_arguments(small):
    with pytest.raises(FileNotFoundError):
        sw.gguf.load(small.with_name("absent.gguf"))
    with pytest.raises(ValueError, match="activations must be 'float32' or 'int8'"):
        sw.gguf.load(small, activations="int4")
