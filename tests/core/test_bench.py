"""`stridewise bench`."""

from xml.etree import ElementTree

import numpy as np

from stridewise.cli import main
from stridewise.cli.bench.contenders import agrees


def test_bench_prints_and_draws_a_row_for_each_workload(capsys, tmp_path):
    names, picture = ["gelu_256", "layer_norm"], tmp_path / "speed.svg"
    assert main(["bench", *names, "--contenders", "numpy", "--seconds", "0", "--svg", str(picture)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows if len(row) == 5 and row[3].endswith("x") and row[4].isdecimal()] == names
    assert [element.text for element in ElementTree.parse(picture).iter()].count("layer_norm") == 1


def test_an_unknown_workload_is_named(capsys):
    assert main(["bench", "nothing"]) == 2 and "'nothing'" in capsys.readouterr().err


def test_bench_does_not_accept_a_wrong_answer():
    x = np.arange(6.0).reshape(2, 3)
    assert agrees(x + 1e-6, x, 1e-4, True)
    assert not any(agrees(y, x, 1e-4, True) for y in (x + 1, x * np.nan, x.astype("f4"), np.asfortranarray(x), x[0]))


def test_the_version(capsys):
    assert main(["--version"]) == 0
    assert f"NumPy {np.__version__}, LLVM " in capsys.readouterr().out
