"""`torch.compile(model, backend="stridewise")` from end to end. Eager PyTorch judges."""

import copy
import re
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

import stridewise as sw
from stridewise import settings

torch = pytest.importorskip("torch")

from stridewise.compiler.dynamo import backend  # noqa: E402

ROOT = Path(__file__).parents[2]
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()


def compiled(function, strict=True, **options):
    return torch.compile(function, backend=backend, fullgraph=True, options={"strict": strict}, **options)


def test_the_entry_point_names_the_backend():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["entry-points"]
    assert EntryPoint("", points["torch_dynamo_backends"]["stridewise"], "").load() is backend


def test_importing_stridewise_does_not_import_torch():
    code = "import sys, stridewise, stridewise.stablehlo; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_training_step_gives_the_same_gradients_and_statistics():
    nn = torch.nn
    eager = nn.Sequential(nn.Embedding(11, 6), nn.LayerNorm(6), nn.Linear(6, 9), nn.BatchNorm1d(9), nn.GELU())
    ours, ids = copy.deepcopy(eager), torch.randint(0, 9, (13,))
    for model, run in ((eager, eager), (ours, compiled(ours))):
        nn.functional.cross_entropy(run(ids), ids).backward()
        model.gradients = [weight.grad for weight in model.parameters()]
    assert_close((ours.gradients, ours.state_dict()), (eager.gradients, eager.state_dict()))


@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_the_fast_path_of_an_encoder_layer_is_compiled_too(norm_first, activation):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, activation=activation, batch_first=True, norm_first=norm_first)
    x = torch.randn(5, 3, 8).transpose(0, 1)
    with torch.no_grad():
        for weight in layer.eval().parameters():
            weight.normal_(std=0.5)
        assert_close(compiled(layer)(x), layer(x))


def test_only_even_adaptive_pools_are_compiled():
    x, pool = torch.randn(2, 3, 6, 8), torch.nn.functional.adaptive_avg_pool2d
    assert_close(compiled(lambda x: pool(x, (3, 2)))(x), pool(x, (3, 2)))
    assert_close(compiled(lambda x: pool(x, (4, 3)) + 1, strict=False)(x), pool(x, (4, 3)) + 1)


def test_dynamic_shapes_are_traced_once():
    def function(x, w, scale):
        return (x.flatten(0, 1) @ w * scale).softmax(-1).view(x.shape[0], -1)[:, 1:] + x.shape[1]

    run, w, before = compiled(function, dynamic=True), torch.randn(7, 4), settings.counters["traces"]
    for shape, scale in (((3, 5, 7), 0.5), ((6, 2, 7), 1.5), ((9, 11, 7), -2.0)):
        x = torch.randn(shape)
        assert_close(run(x, w, scale), function(x, w, scale))
    assert settings.counters["traces"] == before + 1


def test_results_keep_their_strides_and_aliases_and_writes_land():
    def function(x, y):
        y[1:].mul_(2)
        z = x + 1
        return z, z[0], x.permute(1, 0, 2, 3), x.clone(), x.clone(), x[:, :1] * 2

    x, y = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.ones(3)
    ours, theirs = compiled(function)(x, y), function(x, torch.ones(3))
    assert_close(ours, theirs, check_stride=True)
    assert y.tolist() == [1, 2, 2]
    z, row, turned, first, second, _ = (each.data_ptr() for each in ours)
    assert z == row and turned == x.data_ptr() and len({turned, first, second}) == 3


def with_gaps(x):
    return torch.fft.rfft(torch.nn.functional.dropout(x.exp(), 0.5) + torch.rand(8)).abs().sort().values * 2


def test_an_op_that_we_lack_runs_in_pytorch_with_the_same_random_stream():
    results, x = [], torch.randn(3, 8)
    for run in (with_gaps, compiled(with_gaps, strict=False)):
        torch.manual_seed(1)
        results.append(run(x))
    assert_close(*results)


def test_strict_names_the_op_and_its_line():
    line = with_gaps.__code__.co_firstlineno + 1
    with pytest.raises(Exception, match=rf"{re.escape(__file__)}:{line}: aten\.\w+\.\w+ runs in PyTorch: there is no"):
        compiled(with_gaps)(torch.randn(3, 8))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="only option is 'strict', not 'fast'"):
        torch.compile(lambda x: x + 1, backend=backend, options={"fast": True})(torch.ones(2))


@pytest.mark.parametrize(
    ("function", "index", "error", "message"),
    [
        (lambda x, i: torch.nn.functional.embedding(i, x), -1, IndexError, "index -1 is out of bounds"),
        (lambda x, i: x.index_put([i], x[0]), 1 << 40, IndexError, "for dimension 0 with size 3"),
        (lambda x, i: 5 // i, 0, RuntimeError, "ZeroDivisionError"),
    ],
)
def test_bad_values_raise_as_in_eager_mode(function, index, error, message):
    args = torch.ones(3, 2), torch.tensor([1, index])
    with pytest.raises(error):
        function(*args)
    with pytest.raises(error, match=message):
        compiled(function)(*args)


def test_an_op_that_breaks_its_promise_is_not_read_as_promised():
    @torch.library.custom_op("stridewise_tests::narrower", mutates_args=())
    def narrower(x: torch.Tensor) -> torch.Tensor:
        return x.half()

    narrower.register_fake(torch.empty_like)
    x = torch.randn(9)
    with pytest.warns(sw.FallbackWarning, match="not as PyTorch described it"):
        assert_close(compiled(lambda x: narrower(x) * 2, strict=False)(x), x.half() * 2)


def test_the_examples_in_the_manual_run():
    """By name, so PyTorch must find the entry point of the installed package."""
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(encoding="utf-8"), flags=re.DOTALL)
    assert blocks
    exec("".join(blocks), {"__name__": "manual"})
