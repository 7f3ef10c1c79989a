"""`stridewise run` and `stridewise check`."""

import zipfile

import numpy as np
import pytest
from hlo_samples import LAYERS, SCAN
from hlo_text import BACKENDS, BF16, f32, i32, one_op, whole

from stridewise.cli import main
from stridewise.codegen import ops
from stridewise.stablehlo import load


def checking(check, want="[2.0, 4.0]"):
    return f"""
    func.func @doubling() {{
      %x = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %got = stablehlo.add %x, %x : tensor<2xf32>
      %want = stablehlo.constant dense<{want}> : tensor<2xf32>
      {check} : (tensor<2xf32>, tensor<2xf32>) -> ()
      return
    }}
    """


GOOD = checking('"check.expect_eq"(%got, %want)')


@pytest.fixture
def check(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "case.mlir").write_text(text)
        return main(["check", str(tmp_path), *options]), capsys.readouterr().out

    return run


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("op", "near", "far"),
    [
        ('"check.expect_eq"', "4.0", "0x40800001"),
        ('"check.expect_close"', "0x40800001", "0x40800002"),
        ("stablehlo.custom_call @check.expect_close", "0x40800003", "0x40800004"),
        ('"check.expect_almost_eq"', "4.00009", "4.00011"),
        ("stablehlo.custom_call @check.expect_almost_eq", "4.0009", "4.0011"),
        ("stablehlo.custom_call @check.expect_almost_eq", "4.0", "0x7FC00000"),
    ],
)
def test_a_wrong_expected_value_fails(check, backend, op, near, far):
    call = f"{op}(%got, %want)"
    assert check(checking(call, f"[2.0, {near}]"), "--backend", backend) == (0, "1 passed, 0 failed, 0 skipped\n")
    status, output = check(GOOD + "// -----" + checking(call, f"[2.0, {far}]"), "--backend", backend)
    assert status == 1 and output.endswith("0 passed, 1 failed, 0 skipped\n")
    assert "case.mlir:14: " in output and "1 of 2 elements differ; at [1], 4.0 is not" in output


@pytest.mark.parametrize(
    ("text", "verdict", "reason"),
    [
        (SCAN, "SKIPPED", "it checks nothing"),
        ("// RUN-DISABLED(inaccurate): tool\n" + GOOD, "SKIPPED", "upstream disables it (inaccurate)"),
        (GOOD.replace("stablehlo.add", "stablehlo.send"), "SKIPPED", "send needs several processes"),
        (GOOD.replace("stablehlo.add", "stablehlo.plus"), "FAILED", "unknown op plus"),
        (GOOD.replace("return", ""), "FAILED", "expected an operation"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_reasons(check, text, verdict, reason):
    status, output = check(text)
    assert status == (verdict == "FAILED") and output.startswith(verdict) and reason in output


def test_an_op_that_leaves_compiled_code_fails(check, monkeypatch):
    monkeypatch.delitem(ops.TABLE, "add")
    status, output = check(GOOD)
    assert status == 1 and "add ran on the reference back end" in output


def test_check_refuses_a_path_with_nothing_in_it(tmp_path, capsys):
    assert main(["check", str(tmp_path)]) == main(["check", str(tmp_path / "missing")]) == 2
    assert "there is no file or folder" in capsys.readouterr().err


def test_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "layers.mlir").write_text(LAYERS)
    x, ids = whole(1, 4, 4, 2), i32([[0], [1], [2]])
    np.savez("both.npz", x=x, ids=ids)
    np.save("x.npy", x)
    np.save("ids.npy", ids)
    for inputs in (["both.npz"], ["x.npy", "ids.npy"]):
        assert main(["run", "layers.mlir", *inputs, "-o", "out.npz"]) == 0
        assert capsys.readouterr().out == "out0: float32[3]\n"
        np.testing.assert_array_equal(np.load("out.npz")["out0"], load(LAYERS)(x, ids))

    saved = (tmp_path / "out.npz").read_bytes()
    for inputs, message in [(["x.npy", "x.npy"], "layers.mlir:2: @main: argument 1"), (["layers.mlir"], "can't read")]:
        assert main(["run", "layers.mlir", *inputs, "-o", "out.npz"]) == 2
        assert message in capsys.readouterr().err
    assert (tmp_path / "out.npz").read_bytes() == saved


def test_run_reads_bfloat16(tmp_path, capsys):
    x = np.array([1.5, -2], BF16)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "widen.mlir").write_text(one_op("convert", [x], [f32([0, 0])]))
    assert main(["run", str(tmp_path / "widen.mlir"), str(tmp_path / "x.npy")]) == 0
    assert capsys.readouterr().out == "out0: float32[2]\n[ 1.5 -2. ]\n"


def test_run_names_an_input_that_holds_no_arrays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mlir").write_text(LAYERS)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.mlir")
    for name, cause in [("a.mlir", "it is none of those"), ("a.zip", "it is an archive of other files")]:
        assert main(["run", "a.mlir", name]) == 2
        assert f"can't read {name} as .npy, .npz or .safetensors: {cause}" in capsys.readouterr().err
