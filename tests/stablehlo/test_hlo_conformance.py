"""Upstream's files and JAX's programs, where they are at hand. `stridewise check` runs all of the former."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest

import stridewise as sw
from stridewise.cli import main

DATA = Path(__file__).parents[3] / "shared" / "conformance"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the conformance data is absent")


def test_the_interpreter_files(capsys):
    assert main(["check", str(DATA / "stablehlo" / "interpret"), "--backend", "reference"]) == 0
    assert capsys.readouterr().out.endswith("88 passed, 0 failed, 16 skipped\n")


def test_the_dynamic_files_import():
    assert len([sw.stablehlo.load(path) for path in (DATA / "stablehlo" / "testdata" / "dynamic").glob("*")]) == 290


def serialized(path, inputs, outputs):
    """What `serialize()` wrote for the program: its module, in an export with as many arguments and results."""
    jax = pytest.importorskip("jax")
    from jaxlib.mlir.dialects import stablehlo

    alike = jax.export.export(jax.jit(lambda *args: (sum(args),) * outputs))(*[np.float32(0)] * inputs)
    artifact = stablehlo.serialize_portable_artifact_str(path.read_text(), stablehlo.get_current_version())
    return dataclasses.replace(alike, mlir_module_serialized=artifact).serialize()


@pytest.mark.parametrize("form", ["text", "serialized"])
@pytest.mark.parametrize("path", sorted(DATA.glob("jax/*.mlir")), ids=lambda path: path.stem)
def test_a_jax_program(path, form, monkeypatch):
    arrays = np.load(path.with_suffix(".npz"))

    def named(prefix):
        return [arrays[f"{prefix}{i}"] for i in range(len(arrays)) if f"{prefix}{i}" in arrays]

    source = path if form == "text" else serialized(path, len(named("case0_in")), len(named("case0_out")))
    monkeypatch.setitem(sys.modules, "jax", None)
    model = sw.stablehlo.load(source, strict=True)
    for case in range(3):
        if args := named(f"case{case}_in"):
            before, results = sw.stats(), model(*args)
            for got, want in zip(
                results if isinstance(results, tuple) else [results], named(f"case{case}_out"), strict=True
            ):
                tolerance = 1e-5 * (want.dtype.kind == "f")
                np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
            if case == 2:
                assert (sw.stats().compiles, sw.stats().disk_hits) == (before.compiles, before.disk_hits)
