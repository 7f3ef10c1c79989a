"""The environment variables, and what an import loads."""

import fresh
import pytest

from stridewise.codegen.target import available
from stridewise.runtime.threads import MOST, quota

CALL = "f = sw.jit(lambda x: x + 1); f(np.ones(9)); f(np.ones(9))"
HALVING = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %half = stablehlo.constant dense<0.5> : tensor<f32>
  %y = stablehlo.while(%v = %x) : tensor<f32> cond {
    %go = stablehlo.compare GT, %v, %one : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.multiply %v, %half : tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  return %y : tensor<f32>
}"""


def test_threads_isa_and_verbose(tmp_path):
    least = available()[0].name
    variables = {"NUM_THREADS": 3, "ISA": least.upper(), "VERBOSE": 1, "CACHE_DIR": tmp_path}
    variables = {f"STRIDEWISE_{name}": value for name, value in variables.items()}
    for verb in "compiled", "loaded":
        done = fresh.run(CALL, "print(sw.get_num_threads(), f.explain(np.ones(9)))", **variables)
        assert done.stdout.startswith("3 ") and least in done.stdout
        assert (done.stderr.count(f"{verb} a kernel"), done.stderr.count("ran pointwise")) == (1, 2)


def test_verbose_when_the_first_call_has_a_loop():
    """The loop's code calls the runtime, which has not been linked yet."""
    done = fresh.run(f"print(sw.stablehlo.load({HALVING!r})(np.float32(12)))", STRIDEWISE_VERBOSE=1)
    assert done.stdout.strip() == "0.75" and "a kernel" in done.stderr


@pytest.mark.parametrize("name, value", [("NUM_THREADS", "0"), ("NUM_THREADS", "many"), ("ISA", "mmx")])
def test_a_bad_variable_is_named(name, value):
    last = fresh.run(CALL, **{f"STRIDEWISE_{name}": value}).stderr.splitlines()[-1]
    assert f"STRIDEWISE_{name}" in last and value in last


def test_a_call_loads_only_what_it_needs():
    assert fresh.output(CALL, "print({'ml_dtypes', 'rich', 'scipy', 'hypothesis'} & set(sys.modules))") == "set()"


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
    (tmp_path / "proc/self/cgroup").write_text("5:cpuset:/\n4:cpu,cpuacct:/jobs/7\n0::/pod/box\n")
    for folder, microseconds in ("jobs", 150_000), ("jobs/7", -1):  # as version 1 has it
        (folder := tmp_path / "sys/fs/cgroup/cpu" / folder).mkdir(parents=True)
        (folder / "cpu.cfs_quota_us").write_text(f"{microseconds}\n")
        (folder / "cpu.cfs_period_us").write_text("100000\n")
    assert quota(tmp_path) == 2
