"""Layouts to and from ggml, nvFuser, oneDNN and PyTorch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stridewise.layout import nvfuser
from stridewise.layout.checks import LayoutError
from stridewise.layout.layout import Layout
from stridewise.layout.onednn import MemoryDesc, parse_tag


def test_ggml_permuted_tensor():
    layout = Layout.from_ggml("f16", [96, 128, 32, 1], [2, 6144, 192, 6144])
    assert layout == Layout.of(np.empty((1, 128, 32, 96), np.float16).transpose(0, 2, 1, 3))
    tensor = layout.to_ggml()
    assert [tensor.is_contiguous(n) for n in range(3)] == [False, False, True]
    assert (tensor.is_permuted(), tensor.is_transposed(), tensor.is_contiguous_rows()) == (True, False, True)
    assert (tensor.nbytes(), tensor.nrows(), tensor.n_dims()) == (786432, 4096, 3)
    assert layout.to_onednn().tag == "acbd"


@pytest.mark.parametrize(("nb", "today", "older"), [([4, 32, 16, 48], False, True), ([4, 32, 32, 96], True, False)])
def test_ggml_rules_differ_on_size_one(nb, today, older):
    tensor = Layout.from_ggml("f32", [4, 1, 3, 1], nb).to_ggml()
    assert (tensor.is_contiguous(1), tensor.is_contiguous(1, "pr7857")) == (today, older)


def test_ggml_fills_in_missing_dimensions():
    assert Layout((2, 3)).to_ggml().nb == (4, 12, 24, 24)
    assert Layout((2, 3)).permute(1, 0).to_ggml().nb == (12, 4, 24, 24)
    assert Layout.from_ggml("q4_K", [512, 3]).to_ggml().nb == (144, 288, 864, 864)


def test_ggml_pairs():
    row, rows, empty = (Layout.from_ggml("f32", ne).to_ggml() for ne in ([4, 1], [4, 3], [4, 0]))
    assert (row.can_repeat(rows), rows.can_repeat(row), empty.can_repeat(rows)) == (True, False, False)
    assert (row.are_same_shape(rows), row.are_same_stride(rows), rows.are_same_stride(rows)) == (False, False, True)


@pytest.mark.parametrize("ne", [[32, 64], [64, 32], [64, 3], [96, 64]])
def test_a_transposed_block_tensor_keeps_its_blocks(ne):
    transposed = Layout.from_ggml("q8_0", ne).permute(1, 0)
    tensor = transposed.to_ggml()
    assert Layout.from_ggml("q8_0", tensor.ne[:2], tensor.nb[:2]) == transposed


def test_nvfuser_descriptor():
    layout = Layout.from_torch([2, 3, 1, 5, 4], [28, 4, 14, 0, 1])
    assert layout.to_nvfuser() == nvfuser.Descriptor(layout.shape, (False, None, True, None, True), (4, 2, 3, 1, 0))
    assert layout.to_nvfuser().expanded == (False, False, False, True, False)
    assert layout.to_nvfuser(static_sizes=False).shape == (-1, -1, 1, -1, -1)
    assert Layout.from_nvfuser([-1, -1], True, [0, -1], sizes=[2, 3]) == Layout((3, 2)).permute(1, 0)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 40)), max_size=5))
def test_nvfuser_round_trip_keeps_the_class(axes):
    layout = Layout.from_torch([size for size, _ in axes], [stride for _, stride in axes])
    there = layout.to_nvfuser()
    back = Layout.from_nvfuser(there.shape, there.contiguity, there.stride_order)
    assert back.layout_class == layout.layout_class


@pytest.mark.parametrize(
    ("tag", "rank", "canonical"),
    [
        ("nhwc", 4, "acdb"),
        ("hwio", 4, "cdba"),
        ("ldgoi", 5, "abdec"),
        ("OIhw4i16o4i", 4, "ABcd4b16a4b"),
        ("x", 1, "a"),
        ("abx", 1, "a"),
        ("axb", 4, "acdb"),
        ("bax", 3, "bac"),
        ("aBx16b", 5, "aBcde16b"),
    ],
)
def test_tags(tag, rank, canonical):
    assert str(parse_tag(tag, rank)) == canonical


def test_onednn_descriptors():
    layout = Layout.from_onednn((70, 4), "s8", "BA16a64b4a")
    assert layout.to_onednn() == MemoryDesc(
        "BA16a64b4a", (70, 4), "s8", (128, 64), 8192, (4096, 8192), (16, 64, 4), (0, 1, 0)
    )
    assert layout.offset_of((69, 3)) == 4096 + 256 + 3 * 4 + 1
    assert Layout((2, 5, 7, 3)).permute(0, 3, 1, 2).to_onednn().tag == "acdb"
    assert Layout((3, 8))[:, :5].to_onednn() == MemoryDesc(None, (3, 5), "f32", (3, 5), 96, (8, 1), (), ())


def test_torch_round_trip():
    layout = Layout.from_torch((2, 3), (1, 2), "torch.bfloat16", storage_offset=5)
    assert (layout.strides, layout.offset, layout.to_torch()) == ((2, 4), 10, ((2, 3), (1, 2)))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Layout.from_ggml("f32", [2, 3], [4]), "ne has length 2 but nb has length 1"),
        (lambda: Layout.from_ggml("q4_0", [33, 2], [18, 18]), "no axis .* whole number of blocks"),
        (lambda: Layout.from_ggml("uint8", [2]), "ggml has no type uint8"),
        (lambda: Layout((2,) * 5).to_ggml(), "at most 4"),
        (lambda: Layout((2,))[::-1].to_ggml(), "negative"),
        (lambda: Layout((2,), dtype=np.dtype("f4").newbyteorder()).to_ggml(), "no type"),
        (lambda: Layout((2,)).to_ggml().is_contiguous(1, "old"), "unknown rule"),
        (lambda: Layout((2,), (6,)).to_nvfuser(), "whole number"),
        (lambda: Layout((2,))[::-1].to_nvfuser(), "negative"),
        (lambda: Layout.from_nvfuser([-1]), "symbolic"),
        (lambda: Layout.from_nvfuser([-2]), r"shape\[0\] is -2"),
        (lambda: Layout.from_nvfuser([2, -1], sizes=[3, 3]), "do not fit"),
        (lambda: Layout.from_nvfuser([2, 2], [True]), "unequal length"),
        (lambda: Layout.from_nvfuser([2, 2], True, [0, -2]), "repeats"),
        (lambda: Layout.from_nvfuser([2, 2], True, [0, 2]), "outside"),
        (lambda: Layout((3, 3), (4, 4)).to_onednn(), "clear the axes"),
        (lambda: parse_tag("abb", 3), "each axis once"),
        (lambda: parse_tag("ab16c", 2), "not one of its axes"),
        (lambda: parse_tag("nchw16c", 4), "did you mean nChw16c"),
        (lambda: parse_tag("Ab", 2), "did you mean ab"),
        (lambda: parse_tag("aB0b", 2), "unknown tag"),
        (lambda: parse_tag("nhwc", 3), "4 axes, but the tensor has 3"),
        (lambda: parse_tag("any", 2), "leaves the layout open"),
    ],
)
def test_refusals_name_their_cause(action, message):
    with pytest.raises(LayoutError, match=message):
        action()
