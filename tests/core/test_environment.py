"""The environment variables, what an import loads, and the bench command."""

import os
import subprocess
import sys

import numpy as np
import pytest

from stridewise.backends.cpu.runtime.threads import MOST, quota
from stridewise.backends.cpu.target import available
from stridewise.cli import main
from stridewise.cli.bench.contenders import agrees

CALL = "import numpy as np, stridewise as sw; f = sw.jit(lambda x: x + 1); f(np.ones(9)); f(np.ones(9)); "


def run(code, **variables):
    environment = os.environ | {f"STRIDEWISE_{name}": value for name, value in variables.items()}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)


def test_threads_isa_and_verbose():
    least = available()[0].name
    done = run(
        CALL + "print(sw.get_num_threads(), f.explain(np.ones(9)))", NUM_THREADS="3", ISA=least.upper(), VERBOSE="1"
    )
    assert done.stdout.startswith("3 ") and least in done.stdout
    assert (done.stderr.count("compiled a kernel"), done.stderr.count("ran pointwise")) == (1, 2)


@pytest.mark.parametrize("name, value", [("NUM_THREADS", "0"), ("NUM_THREADS", "many"), ("ISA", "mmx")])
def test_a_bad_variable_is_named(name, value):
    last = run(CALL, **{name: value}).stderr.splitlines()[-1]
    assert f"STRIDEWISE_{name}" in last and value in last


def test_a_call_loads_only_what_it_needs():
    done = run(CALL + "import sys; print({'ml_dtypes', 'rich', 'scipy', 'hypothesis'} & set(sys.modules))")
    assert done.stdout == "set()\n"


def test_the_tightest_cgroup_quota_counts(tmp_path):
    assert quota(tmp_path) == MOST
    for path, text in {
        "proc/self/cgroup": "0::/pod/box\n",
        "sys/fs/cgroup/pod/cpu.max": "250000 100000\n",
        "sys/fs/cgroup/pod/box/cpu.max": "max 100000\n",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert quota(tmp_path) == 3


def test_bench_prints_a_row_for_each_workload(capsys):
    assert main(["bench", "gelu_256", "layer_norm", "--contenders", "numpy", "--seconds", "0"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows if len(row) == 4 and row[-1].endswith("x")] == ["gelu_256", "layer_norm"]
    assert main(["bench", "nothing"]) == 2 and "'nothing'" in capsys.readouterr().err


def test_bench_does_not_accept_a_wrong_answer():
    x = np.arange(6.0).reshape(2, 3)
    assert agrees(x + 1e-6, x, 1e-4, True)
    assert not any(agrees(y, x, 1e-4, True) for y in (x + 1, x * np.nan, x.astype("f4"), np.asfortranarray(x), x[0]))
