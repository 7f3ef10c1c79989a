"""`stridewise explain`: what it reads, what it says and what it draws."""

import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stridewise.cli import main
from stridewise.cli.explain import paste
from stridewise.cli.explain.report import explain_layout
from stridewise.layout.layout import Layout
from stridewise.layout.picture import draw
from stridewise.layout.svg import to_svg
from stridewise.testing import layouts

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)

GGML = "f16 ne = [96, 128, 32, 1] nb = [2, 6144, 192, 6144]"
BROADCAST = "%0 = stablehlo.broadcast_in_dim %x, dims = [2, 1] : (tensor<1x3xi32>) -> tensor<2x3x2xi32>"
MATMUL = (
    "onednn_verbose,v1,primitive,exec,cpu,matmul,brg_matmul:avx2,undef,src:u8::blocked:ab:32x1:f0 "
    "wei:s8:ap:blocked:BA16a64b4a::f0 bia:f32::blocked:ab::f0_mask2 dst:f32::blocked:ab::f0,,,3x20:20x4,0.02"
)
CONVOLUTION = (
    "onednn_verbose,exec,cpu,convolution,jit:avx2,forward_training,src_f32::blocked:aBcd8b:f0 "
    "wei_f32::blocked:ABcd8b8a:f0 bia_undef::undef::f0 dst_f32::blocked:aBcd8b:f0,,alg:convolution_direct,"
    "mb2_ic16oc24_ih7oh5kh3sh1dh0ph0_iw9ow7kw3sw1dw0pw0,0.03"
)
PERMUTED = Layout((1, 128, 32, 96), dtype="float16").permute(0, 2, 1, 3)
DOUBLES = Layout((2, 3), dtype="float64")


@pytest.fixture
def explain(capsys):
    def run(*argv, status=0):
        assert main(["explain", *map(str, argv)]) == status
        out, err = capsys.readouterr()
        return err if status == 2 else json.loads(out) if "--json" in argv else out

    return run


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        (GGML, PERMUTED),
        ("nb=2,6144,192,6144 ne=96,128,32,1 type=f16", PERMUTED),
        ("src0 (f16):\n\tne: 96 128 32 1\n\tnb: 2 6144 192 6144", PERMUTED),
        (
            "$1 = {type = GGML_TYPE_F16, buffer = 0x0, ne = {96, 128, 32, 1}, nb = {0x2, 6144, 192, 6144},\n"
            '  op = GGML_OP_PERMUTE, src = {0x55, 0x0}, view_offs = 0, name = "f32 ne=3"}',
            PERMUTED,
        ),
        ("(gdb) p t->ne\n$1 = {96, 128, 32, 1}\n(gdb) p t->nb\n$2 = {2, 6144, 192, 6144}\nGGML_TYPE_F16", PERMUTED),
        ("f16 ne = ([0] = 96, [1] = 128, [2] = 32, [3] = 1) nb = ([0] = 2, [1] = 6144, [2] = 192, [3] = 1)", PERMUTED),
        ("f16 ne00=96 ne01=128 ne02=32 ne03=1 nb[0]=2 nb[1]=6144 nb[2]=192 nb[3]=6144", PERMUTED),
        ("type=q4_K,ne=[512,3]", Layout((3, 512), dtype="q4_K")),
        ("shape=(2,3) strides=(24,8) float64", DOUBLES),
        ("{'shape': (2, 3), 'strides': (24, 8), 'dtype': dtype('<f8')}", DOUBLES),
        ("shape=(2,3) strides=(3,1) float64 in elements", DOUBLES),
        ("size=(2,3) strides=(24,8) bytes f64", DOUBLES),
        ("size=(2,3) stride=(3,1) dtype=torch.float64", DOUBLES),
        ("x.shape = torch.Size([2, 3]), x.stride() = (3, 1), torch.double, cuda:0", DOUBLES),
        ("sizes=[2, 3], strides=[3, 1], double", DOUBLES),
        ("size=(2,3) stride=(1,2)", Layout((3, 2)).permute(1, 0)),
        ("shape=(5,) strides=(\u22128,) int64", Layout((5,), (-8,), "int64")),
        ("shape=() strides=() bool", Layout((), dtype=bool)),
        ("2x3x4x5 bf16 nhwc", Layout((2, 4, 5, 3), dtype="bf16").permute(0, 3, 1, 2)),
        ("ba, f64, 3 \u00d7 2", DOUBLES.permute(1, 0)),
        ("src_f64::blocked:ab::f0 2x3", DOUBLES),
        ("f8_e4m3::blocked:ab:f0 2x3", Layout((2, 3), dtype="float8_e4m3fn")),
    ],
)
@pytest.mark.parametrize(
    "retype",
    [
        str,
        str.upper,
        str.lower,
        lambda text: "\ufeff" + text.replace("\n", " ").replace(" ", "\r\n") + "\r\n",
        lambda text: re.sub(r"[=,]", r"  \g<0>\t", text).replace(" ", "\xa0"),
        lambda text: re.sub(r" ?([=,]) ?", r"\1", text),
    ],
)
def test_pasted_text_reads_the_same_however_it_is_typed(text, layout, retype):
    assert paste.parse(retype(text)).layout == layout


@pytest.mark.parametrize(
    ("line", "argument", "layout"),
    [
        (MATMUL, None, Layout((3, 20), (32, 1), "uint8")),
        (MATMUL, "wei", Layout.from_onednn((20, 4), "s8", "BA16a64b4a")),
        (MATMUL, "bia", Layout((1, 4))),
        (MATMUL, "dst", Layout((3, 4))),
        (CONVOLUTION, "src", Layout.from_onednn((2, 16, 7, 9), "f32", "nChw8c")),
        (CONVOLUTION, "wei", Layout.from_onednn((24, 16, 3, 3), "f32", "OIhw8i8o")),
        (CONVOLUTION, "dst", Layout.from_onednn((2, 24, 5, 7), "f32", "nChw8c")),
    ],
)
def test_verbose_lines(line, argument, layout):
    assert paste.parse(line, argument).layout == layout


@pytest.mark.parametrize(
    "text",
    [
        BROADCAST.upper(),
        BROADCAST.replace(" ", ""),
        '"stablehlo.broadcast_in_dim"(%x) {\r\n broadcast_dimensions = array<i64: 2, 1>\r\n}'
        " : (tensor<1x3xi32>) -> tensor<2x3x2xi32>",
        '"mhlo.broadcast_in_dim"(%x) {broadcast_dimensions = dense<[2, 1]> : tensor<2xi64>}'
        " : (tensor<1x3xi32>) -> tensor<2x3x2xi32>",
        BROADCAST + ' loc("jit(f)/broadcast_in_dim"(#loc3))',
    ],
)
def test_broadcast_syntaxes(text):
    assert paste.parse(text) == paste.Broadcast((1, 3), (2, 3, 2), (2, 1), np.dtype("int32"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_standard_input(explain, tmp_path, monkeypatch, encoding):
    data = GGML.replace(" nb", "\r\nnb").encode(encoding)
    (tmp_path / "log.txt").write_bytes(data)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert explain(tmp_path / "log.txt") == explain("-") == explain(*GGML.split()) == explain(GGML)


def test_npy(explain, tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.zeros((3, 4), ">i2", order="F"))
    facts = explain(path, "--json")
    assert (facts["dtype"], facts["shape"], facts["strides"]) == (">i2", [3, 4], [2, 6])
    whole = path.read_bytes()
    for data, message in [(whole[:-1], "outside its buffer"), (whole[:20], "header is damaged")]:
        path.write_bytes(data)
        assert message in explain(path, status=2)
    np.save(path, np.array([None]))
    assert "not plain values" in explain(path, status=2)


def test_the_report_on_a_permuted_ggml_tensor(explain):
    text = explain(GGML)
    assert "Legal: a permutation of a dense tensor." in text
    assert "Its last stride (dim 3) is irrelevant, because that axis has size 1." in text
    assert "ne = [96, 32, 128, 1]" in text and "ggml_permute(ctx, t, 0, 2, 1, 3)" in text
    facts = explain(GGML, "--json")
    assert (facts["ggml"]["is_contiguous"], facts["ggml"]["is_permuted"], facts["ggml"]["nbytes"]) == (
        False,
        True,
        786432,
    )
    assert facts["nvfuser"]["contiguity"] == [None, True, True, True]
    assert facts["onednn"]["canonical"] == "acbd"


def test_the_report_on_a_permuted_block_tensor(explain):
    text = explain("q8_0 ne=[3,32,2,1] nb=[68,34,34,204]")
    assert "ne = [32, 2, 3, 1]" in text and "ggml_permute(ctx, t, 1, 2, 0, 3)" in text


@pytest.mark.parametrize(
    ("strides", "words"),
    [
        ("(24, 4)", "a slice of a dense tensor"),
        ("(4, -8)", "a permutation of a reversal of a dense tensor"),
        ("(0, 4)", "a broadcast of a dense tensor"),
        ("(4, 4)", "safe to read but not to write"),
        ("(12, 8)", "axes interleave"),
        ("(14, 4)", "Each step along axis 0 leaves a gap of 2 bytes"),
    ],
)
def test_each_kind_of_view_is_named(explain, strides, words):
    assert words in explain(f"shape=(2, 3) strides={strides} float32")


def test_the_report_on_a_blocked_tensor(explain):
    facts = explain("2x17x5x4 f32 nChw16c", "--json")
    assert (
        facts["onednn"].items()
        >= {"tag": "nChw16c", "canonical": "aBcd16b", "padded_dims": [2, 32, 5, 4], "size_bytes": 5120}.items()
    )
    assert facts["ggml"] is None and "blocks" in facts["inexpressible"]["ggml"]
    assert facts["free_views"] == {"flatten": False, "merge": [[2, 3]]}


def test_the_report_on_a_broadcast(explain):
    facts = explain(BROADCAST, "--json")["broadcast"]
    assert (facts["operand_axes"], facts["stretched"], facts["new"]) == ([None, 1, 0], [2], [0])
    assert facts["example"] == {"operand": [[1, 2, 3]], "result": [[[1, 1], [2, 2], [3, 3]]] * 2}
    assert "result[i0, i1, i2] = operand[0, i1]" in explain(BROADCAST)
    dynamic = (
        "stablehlo.dynamic_broadcast_in_dim %a, %s, dims = [0] : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x900xf32>"
    )
    assert "stretched if that has size 1 at run time" in explain(dynamic)


@quick
@given(layouts(broadcast=True))
def test_the_numpy_recipe_makes_the_layout(layout):
    if recipe := explain_layout(paste.Pasted("numpy", layout)).facts["origin"]:
        assert Layout.of(eval(recipe)) == layout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f32 ne=[2,2] nb=[4,-8]", "no negative strides"),
        ("size=(2,) stride=(-1,)", "no negative strides"),
        ("src:f32::blocked:ab:2x1:f0 3x4", "clear the axes"),
        (BROADCAST.replace("[2, 1]", "[1, 2]"), "neither 1 nor"),
        (BROADCAST.replace("[2, 1]", "[1, 1]"), "twice"),
        (BROADCAST.replace("[2, 1]", "[3, 1]"), "not an axis"),
    ],
)
def test_illegal_layouts(explain, text, message):
    assert re.search(f"Not legal: .*{message}", explain(text, status=1))
    assert explain(text, "--json", status=1)["legal"] is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f32 ne=[2,3] nb=[4]", "unequal length"),
        ("shape=(2,3) strides=(8,) float64", "unequal length"),
        (BROADCAST.replace("[2, 1]", "[2]"), "unequal length"),
        ("f32 ne=[2,-3] nb=[4,8]", "negative size"),
        ("2x-3 f32 ab", "negative size"),
        ("q4_0 ne=[33,2] nb=[18,18]", "whole number of blocks"),
        ("q9_9 ne=[32] nb=[18]", "unknown type 'q9_9'"),
        ("size=(2,) stride=(1,) flaot16", "unknown type 'flaot16'"),
        ("2x3 f33 ab", "unknown type 'f33'"),
        ("2x3 f32 zz", "unknown tag 'zz'"),
        ("f32 f16 ne=[2] nb=[4]", "several types"),
        ("f32 ne=[2] nb=[4] ne=[3]", "given twice"),
        ("f32 ne=[2,2] nb=[4,8", "no list of nb"),
        ("f32 ne=[2.5] nb=[4]", "integers"),
        ("shape=(2,3) strids=(8,16) float64", "can't tell what 'strids' means"),
        ("shape=(2,3) strides=(3,1) float32", "unit is ambiguous"),
        ("shape=(2,3) strides=(24,8)", "unit is ambiguous"),
        ("size=(2,3) strides=(24,8) float64", "unit is ambiguous"),
        ("shape=(2,3) strides=(24,8) torch.float64", "unit is ambiguous"),
        ("size=(2,3) stride=(3,1) storage_offset=1 buffer_bytes=24", "outside its buffer"),
        ("shape=(2,) strides=(-4,) offset=0 f32", "outside its buffer"),
        ("src_f32::blocked:ab::f0", "no dims"),
        ("src:f32::any:any::f0 2x3", "format kind"),
        ("stablehlo.broadcast_in_dim %x, dims = [0]", "no types"),
        (BROADCAST.replace("2x3x2", "2x" * 99 + "2"), "at most 64 axes"),
        ("missing.npy", "can't read"),
        ("hello", "found no layout"),
        ("\ufeff\r\n", "empty"),
    ],
)
def test_bad_input_names_its_cause(explain, text, message):
    assert message in explain(text, status=2)


@settings(quick, max_examples=400)
@given(
    st.sampled_from([GGML, BROADCAST, MATMUL, CONVOLUTION, "20x4 f32 BA16a64b", "shape=(2,3) strides=(24,8) f64"]),
    st.data(),
)
def test_damaged_text_is_explained_or_refused(text, data):
    at = data.draw(st.integers(0, len(text)))
    damage = data.draw(st.sampled_from(["", "0", "-", "9" * 18, "9" * 5000, "x", ",", ":", "[", "?", " ", "\0"]))
    assert main(["explain", "--json", " " + text[:at] + damage + text[at + data.draw(st.integers(0, 3)) :]]) in (
        0,
        1,
        2,
    )


def test_pasted_text_stays_text(explain, tmp_path):
    hostile = "<script>&[red]\x1b]0;title\x07"
    assert "\x1b" not in explain(f"{GGML} name={hostile}", "--svg", tmp_path / "a.svg") + explain(hostile, status=2)
    assert "script" not in (tmp_path / "a.svg").read_text()
    root = ElementTree.fromstring(to_svg(draw(DOUBLES, hostile)))
    assert {node.tag.split("}")[1] for node in root.iter()} == {"svg", "title", "rect", "text"}
    assert root[0].text == r"<script>&[red]\x1b]0;title\x07"


def test_an_svg_that_cannot_be_written(explain, tmp_path):
    assert "can't write" in explain(GGML, "--svg", tmp_path / "no" / "a.svg", status=2)


def strip(layout):
    return " ".join("|" * cell.starts_block + cell.text + cell.repeats for cell in draw(layout, "").strip)


def test_the_strip_shows_gaps_repeats_and_blocks():
    assert strip(Layout((2, 3))[::-1, :2]) == "1,0 1,1 gap 0,0 0,1"
    assert strip(Layout((2,)).broadcast((3, 2))) == "0,0x3 0,1x3"
    assert strip(Layout((2, 2), (4, 4))) == "0,0 0,1x2 1,1"
    assert strip(Layout.from_onednn((3,), "f32", "A2a")) == "0 1 |2 pad"


@quick
@given(layouts(broadcast=True))
def test_the_strip_names_the_element_at_each_address(layout):
    offsets = (layout.offsets() - layout.bounds[0]) // 4
    for cell in draw(layout, "").strip:
        if cell.kind == "element" and layout.ndim:
            assert offsets[tuple(map(int, cell.text.split(",")))] == cell.address
        assert cell.kind != "gap" or cell.address not in offsets


def test_huge_layouts_are_abridged():
    for layout in (Layout((10**6, 10**6, 1000))[::3, 5:, ::-2], Layout((10**8, 10**8), (4, 4))):
        assert len(list(ElementTree.fromstring(layout._repr_svg_()).iter())) < 600


def test_i1_is_bool_only_in_mlir(explain):
    assert paste.parse(BROADCAST.replace("i32", "i1")).dtype == np.bool_
    assert paste.parse("shape=(2,3) strides=(3,1) |i1").layout.dtype == np.int8
    assert "unknown type 'i1'" in explain("shape=(2,3) strides=(3,1) i1", status=2)
