"""Portable artifacts and serialized exports, read with no JAX; and calls by name, from files and in `jit`."""

import os
import pickle
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import hlo_samples
import numpy as np
import pytest
from hlo_text import f32, i32, one_op, whole

import stridewise as sw
from stridewise.cli import main
from stridewise.frontends.stablehlo import files
from stridewise.stablehlo import ModuleError, load

SHIPPED = Path(__file__).parent / "shipped"
PREDICT, FIVE_ROWS = SHIPPED / "predict.jax", SHIPPED / "predict_five.jax"
Layer = namedtuple("Layer", "w b")
LAYERS, X = [Layer(whole(32, 8), whole(8)), Layer(whole(8, 3), whole(3))], whole(5, 32)
CHECKPOINT = {f"layers.{i}.{key}": x for i, layer in enumerate(LAYERS) for key, x in layer._asdict().items()}
Y = np.maximum(np.maximum(X @ LAYERS[0].w + LAYERS[0].b, 0) @ LAYERS[1].w + LAYERS[1].b, 0)
SAMPLES = {
    "scan": [whole(4, 3)],
    "branches": [i32(1), (whole(2), np.True_)],
    "layers": [whole(1, 4, 4, 2), i32([[0], [2], [1]])],
}


@pytest.fixture(autouse=True)
def without_jax(monkeypatch):
    for name in ("jax", "jaxlib"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize("age", ["oldest", "newest"])
@pytest.mark.parametrize("name", SAMPLES)
def test_an_artifact_gives_what_its_text_gives(name, age):
    text, artifact = load(getattr(hlo_samples, name.upper())), load(SHIPPED / f"{name}_{age}.mlirbc", strict=True)
    assert [each[1:] for each in artifact.inputs] == [each[1:] for each in text.inputs]
    np.testing.assert_equal(artifact(*SAMPLES[name]), text(*SAMPLES[name]))


@pytest.mark.parametrize(("version", "age"), [(b"0.9.0", "older"), (b"9.0.1", "newer")])
def test_an_unknown_version_is_refused_by_its_number(version, age):
    with pytest.raises(ModuleError, match=f"^<bytes>:byte 5: .*StableHLO {version.decode()}, which is {age}"):
        load((SHIPPED / "scan_oldest.mlirbc").read_bytes().replace(b"1.0.0", version, 1))


def test_bytecode_that_is_not_portable():
    with pytest.raises(ModuleError, match="is not a portable artifact"):
        load(b"ML\xefR\x0dMLIR21.0.0git\0")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's cap on memory")
def test_a_mutated_artifact_loads_or_says_where_it_is_wrong():
    command = [sys.executable, SHIPPED.parent / "fuzz_artifacts.py", "0", "800", SHIPPED]
    report = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    assert 0 < int(report.split()[0]) < 800


def test_the_constants_of_a_large_file_are_mapped(monkeypatch):
    monkeypatch.setattr(files, "LEAST_MAPPED", 0)
    data = files.contents(SHIPPED / "layers_newest.mlirbc")
    module, _ = files.read(data, "layers")
    arrays = [op.attributes["value"].array for op in module.functions["main"].operations if op.name == "constant"]
    assert arrays and all(np.shares_memory(x, np.frombuffer(data, np.uint8)) for x in arrays)
    model = load(SHIPPED / "layers_newest.mlirbc")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(*SAMPLES["layers"]), model(*SAMPLES["layers"]))


def test_an_export_keeps_its_pytrees_and_unused_arguments():
    model = pickle.loads(pickle.dumps(load(FIVE_ROWS, strict=True)))
    want = {"y": 2 * Y, "best": (Y.argmax(-1), None)}
    np.testing.assert_equal(model({"layers": LAYERS}, X, 0, scale=2.0), want)
    np.testing.assert_equal(model(x=X, scale=2.0, params={"layers": LAYERS}), want)
    np.testing.assert_equal(model({"layers": LAYERS}, scale=2.0, unused=None, x=X), want)
    assert model.inputs[0] == ("params['layers'][0].w", np.float32, (32, 8))
    assert [each.name for each in model.inputs[4:]] == ["x", "scale"]
    assert load(PREDICT).inputs[4] == ("x", np.float32, (None, 32))


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (({"layers": LAYERS},), {"x": X}, "scale is missing"),
        (({"layers": LAYERS[:1]}, X, 0), {"scale": 1.0}, "there are 1 items where it has 2"),
        (({"layer": LAYERS}, X, 0), {"scale": 1.0}, "layers is missing"),
        (({"layers": LAYERS}, X), {"x": X, "scale": 1.0}, "x is given twice"),
    ],
)
def test_wrong_arguments_of_an_export_are_named(args, kwargs, message):
    with pytest.raises(ModuleError, match=message):
        load(FIVE_ROWS)(*args, **kwargs)


def test_arguments_of_text_go_by_name():
    model = load(one_op("subtract", [X, X], [X]).replace("%arg0", "%left"))
    assert [each.name for each in model.inputs] == ["left", "arg1"]
    np.testing.assert_array_equal(model(arg1=X, left=3 * X), 2 * X)
    with pytest.raises(ModuleError, match="it takes 2 arguments, not 1: arg1 is missing"):
        model(X)
    with pytest.raises(ModuleError, match="it takes 2 arguments: arg1 is missing; right is unused"):
        model(X, right=X)


def test_an_export_says_which_package_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "flatbuffers", None)
    with pytest.raises(ModuleError, match="needs the flatbuffers package"):
        load(PREDICT)


def test_a_module_takes_packed_weights():
    packed = [Layer(sw.pack(layer.w), layer.b) for layer in LAYERS]
    np.testing.assert_array_equal(load(PREDICT, strict=True)({"layers": packed}, X, 0, scale=1.0)["y"], Y)


def test_a_module_is_part_of_a_jit_function():
    model = load(PREDICT)
    compiled = sw.jit(lambda x: model({"layers": LAYERS}, x / 2, 0, scale=1.0)["y"].sum(0), strict=True)
    np.testing.assert_array_equal(compiled(2 * X), Y.sum(0))
    np.testing.assert_array_equal(compiled(2 * X[:3]), Y[:3].sum(0))


@pytest.mark.parametrize("name", SAMPLES)
def test_loops_and_branches_of_a_module_run_inside_jit(name):
    model = load(getattr(hlo_samples, name.upper()))
    np.testing.assert_equal(sw.jit(lambda *args: model(*args), strict=True)(*SAMPLES[name]), model(*SAMPLES[name]))


def test_inside_jit_a_wrong_argument_gets_the_true_cause():
    model = load(hlo_samples.SCAN)
    with pytest.raises(ModuleError, match="its dtype must be float32, not float64"):
        sw.jit(lambda x: model(x))(np.ones((2, 3)))


def test_run_matches_a_checkpoint_by_name(tmp_path, monkeypatch, capsys):
    from safetensors.numpy import save_file

    monkeypatch.chdir(tmp_path)
    save_file(CHECKPOINT, "weights.safetensors")
    np.save("x.npy", X)
    np.savez("scale.npz", scale=f32(1))
    assert main(["run", str(FIVE_ROWS), "scale.npz", "x.npy", "weights.safetensors", "-o", "out.npz"]) == 0
    np.testing.assert_array_equal(np.load("out.npz")["out1"], Y)
    assert main(["run", str(FIVE_ROWS), "weights.safetensors", "x.npy"]) == 2
    assert "scale is missing" in capsys.readouterr().err


@pytest.mark.parametrize(("start", "name"), [(b"GGUF\3\0\0\0", "a GGUF file"), (b"\x08\x08\x12\x07pytorch", "an ONNX")])
def test_run_names_another_format(start, name, tmp_path, capsys):
    (path := tmp_path / "model.bin").write_bytes(start + bytes(64))
    for arguments in ([path], [PREDICT, path]):
        assert main(["run", *map(str, arguments)]) == 2
        assert name in capsys.readouterr().err
