"""`stridewise explain` on what compilers and llama.cpp print, and on models' files."""

import json
from pathlib import Path

import numpy as np
import pytest

from stridewise.cli import main
from stridewise.cli.explain import paste
from stridewise.layout.layout import Layout

SHARED = Path(__file__).parents[3] / "shared" / "cases" / "pastes.tsv"
ROWS = [line.split("\t") for line in SHARED.read_text().splitlines()[1:]] if SHARED.exists() else []

COLUMNS = "size=(4,6) stride=(1,4) torch."
KIN = {
    "assert_size_stride(buf1, (4, 6), (1, 4), 'torch.ops.aten.mm.default')": COLUMNS + "float32",
    "buf0 = empty_strided_cuda((4, 6), (1, 4), torch.float16)": COLUMNS + "float16",
    "arg0_1 = rand_strided((4, 6), (1, 4), device='cuda:0', dtype=torch.int64)": COLUMNS + "int64",
    "buf2 = reinterpret_tensor(buf0, (7, ), (2, ), 16); del buf0  # reuse": "size=(7,) stride=(2,)",
    "torch.ops.aten.as_strided.default(x, [4, 6], [1, 4], 0)": COLUMNS + "float32",
    "FixedLayout('cpu', torch.bfloat16, size=[4, 6], stride=[1, 4])": COLUMNS + "bfloat16",
    'gt: "b8[4, 6][1, 4]cuda:0" = torch.ops.aten.gt.Scalar(x, 0)': COLUMNS + "bool",
    "torch.Size([4, 6]) (1, 4) torch.float64": COLUMNS + "float64",
    "%x : Long(4, 6, strides=[1, 4], requires_grad=0, device=cpu)": COLUMNS + "int64",
    "ROOT %t.1 = s32[4,6]{0,1} transpose(s32[6,4]{1,0} %p), dimensions={1,0}": COLUMNS + "int32",
    "pred[4,6]{0,1:S(1)}": COLUMNS + "bool",
    "bf16[9,200]{1,0:T(8,128)(2,1)}": "9x200 bf16 AB4a128b2a",
    "s4[4,6]{0,1:E(4)}": "4x6 s4 ba",
    "ShapedArray(float16[4,6])": "4x6 f16 ab",
    "%0 = memref.alloc() : memref<4x6xi8, strided<[1, 4], offset: ?>, 3>": COLUMNS + "int8",
    "tensor<4x6xcomplex<f32>>": "shape=(4,6) complex64",
    "ne = {48, 20}, nb = {2, 128}": "f16 ne=[48,20] nb=[2,128]",
    "ne = {512, 3}, nb = {144, 288}": "q4_K ne=[512,3]",
    "CPY(type_src=f16,type_dst=f32,ne=[2,3,5,7],permute_src=[1,2,0,3]): OK": "f16 ne=[5,2,3,7] nb=[12,2,4,60]",
    "CPY(type_src=f16,type_dst=f32,ne=[2,3,5,7],permute_src=[0,0,0,0])": "f16 ne=[2,3,5,7]",
    "MUL_MAT(type_a=f32,type_b=f16,m=3,n=1,k=2,bs=[5,7],per=[0,2,1,3])": "f32 ne=[2,3,5,7] nb=[4,40,8,120]",
    "llama_model_loader: - tensor 1: output.weight f16 [ 576, 64, 1, 1 ]": "f16 ne=[576,64,1,1]",
    "ggml_debug: Qcur-0 = (f32) MUL_MAT(w{576, 64, 1, 1}, x{576, 5, 1, 1}}) = {64, 5, 1, 1}": "f32 ne=[64,5,1,1]",
    "[ 3/ 272] blk.0.attn_k.weight - [ 576, 192, 1, 1], type = f16, converting to q4_0": "f16 ne=[576,192,1,1]",
    "  1:   110592 |   576,   192,     1,     1 | Q8_0    | blk.0.attn_k.weight": "q8_0 ne=[576,192,1,1]",
    "INFO:hf-to-gguf:output.weight, torch.bfloat16 --> F16, shape = {576, 192}": "f16 ne=[576,192]",
}
RNN = (
    "onednn_verbose,v1,primitive,exec,cpu,rnn,brgemm:avx2,forward_inference,src_layer:f32::blocked:abc::f0 "
    "src_iter:f32::blocked:abcd::f0 wei_layer:f32::blocked:abcde::f0 bias:f32::blocked:abcd::f0 "
    "dst_layer:f32::blocked:bac::f0,,alg:vanilla_lstm direction:bidirectional_concat activation:undef flags:,"
    "l1t10mb12sic8slc16dhc8dic8,0.1"
)


@pytest.fixture
def explain(capsys):
    def run(*argv, status=0):
        assert main(["explain", *map(str, argv)]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in argv else out

    return run


@pytest.mark.parametrize(("text", "plain"), [*KIN.items(), *ROWS])
def test_a_tools_notation_means_what_the_plain_one_does(explain, text, plain):
    ours, theirs = explain(text, "--json"), explain(plain, "--json")
    assert all(ours[key] == theirs[key] for key in ("dtype", "shape", "strides", "blocks", "ggml", "nvfuser"))
    assert paste.parse(f"\ufeff {text.upper()}\r\n").layout == paste.parse(plain).layout


def test_it_says_what_it_assumed(explain):
    assert "taken to be float32" in explain("assert_size_stride(buf3, (2, 48), (1, 2))")
    assert "taken to be f16" in explain("ne = {48, 20}, nb = {2, 128}")
    assert "this is the first" in explain("%c = f32[2]{0} convert(s8[2]{0} %p)")
    assert "taken to be" not in explain("f32[2,3]{0,1}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("memref<?x8xf32>", "'?' in the shape is known only at run time"),
        ('"f32[s0, 6][6, 1]cpu"', "'s0' in the size is known only at run time"),
        ("f32[2,3]{1,1}", "must name each of the 2 axes once"),
        ("f32[8,8]{1,0:T(8,8)(3,1)}", "does not divide"),
        ("memref<4x8xf32, affine_map<(d0, d1) -> (d1, d0)>>", "write it as strided"),
        ("CONT(type=f32,ne=[3,4,6,5],permute=[1,1,2,3])", "must name each of the 4 dims once"),
        (RNN.replace("l1t10", "what"), "can't tell the dims of src_layer"),
        ("3x3 s4 ab", "would end in the middle"),
    ],
)
def test_bad_input_names_its_cause(explain, text, cause):
    assert cause in explain(text, status=2)


def test_an_rnns_line():
    shapes = {"src_layer": (10, 12, 16), "src_iter": (1, 2, 12, 8), "wei_layer": (1, 2, 16, 4, 8), "bias": (1, 2, 4, 8)}
    assert {name: paste.parse(RNN, name).layout.shape for name in shapes} == shapes
    assert paste.parse(RNN, "dst_layer").layout == Layout((12, 10, 16)).permute(1, 0, 2)


def test_four_bits(explain):
    onednn = explain("20x4 u4 BA16a8b2a", "--json")["onednn"]
    assert (onednn["canonical"], onednn["size_bytes"], onednn["offsets"][1]) == ("BA16a8b2a", 128, [[1, 1], 3])
    assert "two neighbours along axis 0 in each byte" in explain("6x4 s4 ba")


def test_a_gguf_file_is_listed(explain, tmp_path):
    gguf, path = pytest.importorskip("gguf"), tmp_path / "m.gguf"
    writer = gguf.GGUFWriter(path, "demo")
    writer.add_tensor("[bold]w", np.zeros((3, 36), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.add_tensor("norm", np.zeros(5, np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    assert "[bold]w  q4_0     ne = [64, 3]  108 bytes" in explain(path)
    assert explain(path, "--arg", "norm", "--json")["shape"] == [5]
    assert "did you mean 'norm'" in explain(path, "--arg", "nrm", status=2)
    path.write_bytes(path.read_bytes()[:60])
    assert "truncated" in explain(path, status=2)


def test_a_safetensors_file_is_listed(explain, tmp_path):
    path = tmp_path / "m.safetensors"
    pytest.importorskip("safetensors.numpy").save_file({"w": np.zeros((3, 4), np.float16)}, path)
    assert explain(path, "--json")["tensors"] == [
        {"name": "w", "dtype": "float16", "shape": [3, 4], "extent_bytes": 24}
    ]
    path.write_bytes(path.read_bytes()[:-1])
    assert "damaged" in explain(path, status=2)
