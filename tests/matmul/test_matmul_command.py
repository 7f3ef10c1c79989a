"""stridewise matmul."""

import numpy as np
import pytest

from stridewise.cli import main
from stridewise.cli.matmul import formula, run
from stridewise.cli.matmul.arguments import read_cases


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        status = main(["matmul", *line.split()])
        out, err = capsys.readouterr()
        return status, (err or out).splitlines()

    return call


@pytest.mark.parametrize(
    ("line", "count"),
    [
        (
            "--matmul --dt=s8:s8:s32 --stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=1:0 --attr-post-ops=sum "
            '3x20:20x4_n"postops+runtime_dims_2d"',
            1,
        ),
        (
            "--dt=f32,bf16,u8:s8:u8 --bia-dt=f32 --bia_mask=2 --attr-post-ops=,sum:0.5+relu+add:f32:per_oc 19x30:30x20",
            6,
        ),
        ("--dt=u8:s8:s8 --attr-scales=src:common:0.25+wei:per_oc --attr-zero-points=src:common:128 9x33:33x10", 1),
        ("--stag=acb --wtag=aCB16b16c --dtag=abc,aBc8b --attr-fpmath=bf16 --skip-impl=ref 2x9x20:1x20x35", 2),
        ("--strides=8x1:1x9:16x1 5x7:7x6", 1),
        ("--dt=f16:u4:f32 --wtag=any,ab,ba --attr-scales=wei:3:f16:32x1 --attr-zero-points=wei:3:u4:16x2 3x64:64x6", 3),
        ("--dt=f8_e4m3:s4:f8_e5m2,s8:s8:s4 --dtag=ba --attr-scales=src0:host_scalar:0.5+dst:3:bf16:2x2 4x8:8x6", 2),
        ("--dt=f4_e2m1 --attr-scales=src:3:e8m0:1x32+dst:mx:e8m0:1x16,dst:3:f8_e4m3:1x16:dynamic_fp 3x64:64x32", 2),
        ("--attr-post-ops=relu_dst:0.5:0:3+add:f16:3:ab:9x1,select:f32.per_oc.ba:1 --attr-dropout=0.5:7 4x5:5x6", 2),
        (
            "-v1 --engine=cpu --impl=ref,brg --check-ref-impl= --attr-scratchpad=user --attr-acc-mode=relaxed "
            "--attr-precomputed-reductions=src:per_tensor:s32:1x2 --start=1 2x2:2x2 4x4:4x4",
            1,
        ),
        ("--bia-dt=f32 --bia_mask=6 2x2x3:2x3x4 2x3:3x4", 2),
        ("--match=two 2x2:2x2_none 3x3:3x3_ntwo --reset 4x4:4x4", 2),
    ],
)
def test_problems_pass(command, line, count):
    status, lines = command(line)
    assert (status, len(lines), lines[-1]) == (0, count + 1, f"{count} passed, 0 failed, 0 skipped")


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("--encoding=csr+0.99::", "sparse encodings"),
        ("--grouped=0:2:1+2", "grouped products"),
        ("--dt=f4_e3m0", "f4_e3m0"),
        ("--dt=f32:s4:f32 --wtag=ab", "a stride of 3 would end in the middle"),
        ("--attr-rounding-mode=dst:stochastic", "stochastic"),
        ("--attr-post-ops=dw:k3s1p1", "depthwise"),
        ("--attr-scales=wei:per_oc:f16:sbzp", "scales before zero points"),
    ],
)
def test_a_skip_names_its_reason_and_the_batch_goes_on(command, option, reason):
    status, lines = command(f"{option} 3x3:3x3 --reset 4x4:4x4")
    assert reason in lines[0] and (status, lines[2]) == (0, "1 passed, 0 failed, 1 skipped")


def test_wrong_dynamic_scales_fail(command, monkeypatch):
    right = run._quantise
    monkeypatch.setattr(run, "_quantise", lambda *args: 2 * right(*args))
    assert "6 of 6 scales are wrong" in command("--dt=f4_e2m1 --attr-scales=dst:mx:e8m0:1x16 3x64:64x32")[1][0]


def test_timing_gives_a_rate(command):
    assert "GFLOP/s" in command("--mode=P 20x20:20x20")[1][0]


@pytest.mark.parametrize(("dt", "error"), [("s8:s8:s32", 1), ("f32", 1e-3)])
def test_a_wrong_result_fails(command, monkeypatch, dt, error):
    right = run.matmul

    def wrong(a, b, out, **attributes):
        right(a, b, out, **attributes)[-1, -1] += error

    monkeypatch.setattr(run, "matmul", wrong)
    status, lines = command(f"--dt={dt} 3x20:20x4")
    assert status == 1 and "1 of 12 elements are wrong; at (2, 3)" in lines[0]


BATCH = (
    "--dt=f32,\\\n  u8:s8:s8 # two types\n--wtag=BA16a16b --attr-post-ops=sum+relu\n--attr-scales=wei:per_oc 3x4:4x5\n"
)


@pytest.mark.parametrize(
    "text",
    [
        BATCH.replace("\n", "\r\n"),
        BATCH.replace("\n", "\r"),
        BATCH.replace(" ", "\t \u00a0").replace("\n-", "  \n\n -"),
        BATCH.replace(",\\\n  ", ", ").replace("=", " = ").replace("+", " + ").replace("4:4", "4 : 4"),
        BATCH.upper().replace("BA16A16B", "BA16a16b"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_batch_file_reads_the_same_however_it_is_spelt(tmp_path, text, encoding):
    def problems(text, encoding):
        (tmp_path / "cases").write_bytes(text.encode(encoding))
        return [case.problem for case in read_cases([f"--batch={tmp_path / 'cases'}"])]

    assert problems(text, encoding) == problems(BATCH, "utf-8")
    assert len(problems(text, encoding)) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3x4:5x6", "K is 4 in the source but 5 in the weights"),
        ("3x4", "is not a problem"),
        ("--dt=f32", "there is no problem to run"),
        ("--stag=xyz 3x4:4x6", "xyz"),
        ("--colour=red 3x4:4x6", "unknown option '--colour'"),
        ("--attr-scale=wei:per_oc 3x4:4x6", "did you mean --attr-scales?"),
        ("--attr-scratchpad=mine 3x4:4x6", "--attr-scratchpad takes library or user"),
        ("--attr-scales=wei:per_ocic:f16:3x1 3x4:4x6", "groups of 3 do not divide the size 4"),
        ("--attr-post-ops=gelu2 3x4:4x6", "unknown post-op 'gelu2'"),
        ("--attr-scales=wei:per_row 3x4:4x6", "unknown policy 'per_row'"),
        ("--bia-dt=f32 --bia_mask=4 2x3:3x4", "--bia_mask=4 names axis 2, but there are 2 axes"),
        ("--batch=absent", "can't read the batch file 'absent'"),
        ("--batch=loop", "loop:2: the batch file loop includes itself"),
        ("--batch=outer", "inner:3: unknown data type 'f33'"),
    ],
)
def test_bad_input_gets_one_line(command, tmp_path, line, cause):
    for name, text in {"loop": "\n--batch=loop", "outer": "--batch=inner", "inner": "--dt=f33\n\n3x4:4x6"}.items():
        (tmp_path / name).write_text(text)
    status, [message] = command(line)
    assert status == 2 and cause in message


@pytest.mark.parametrize("name", formula.ELTWISE)
@pytest.mark.parametrize("numbers", [(1.0, 2.0), (0.25, 0.5), (-2.0, 1.0)])
def test_the_judge_admits_the_answer_at_each_point_of_an_interval(name, numbers):
    function = formula.ELTWISE[name]
    args, low = numbers[: function.__code__.co_argcount - 1], np.arange(-4.05, 4, 0.1)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = formula.Interval(low, low + 0.3, False, np.dtype("f8")).through(function, *args, slack=1e-12)
        inside = function(low + np.linspace(0, 0.3, 31)[:, None], *args)
    assert ((found.low <= inside) & (inside <= found.high) | np.isnan(inside) & found.undefined).all()
