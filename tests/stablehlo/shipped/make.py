"""Writes the files in this folder, which the tests read with no JAX. Run it from here, where JAX is installed."""

import sys
from collections import namedtuple
from pathlib import Path

import jax
import numpy as np
from jaxlib.mlir.dialects import stablehlo

sys.path.append("..")
import hlo_samples

Layer = jax.export.register_namedtuple_serialization(namedtuple("Layer", "w b"), serialized_name="Layer")


def predict(params, x, unused, *, scale):
    for layer in params["layers"]:
        x = jax.nn.relu(x @ layer.w + layer.b)
    return {"y": x * scale, "best": (x.argmax(-1), None)}


for name in ("SCAN", "BRANCHES", "LAYERS"):
    text = getattr(hlo_samples, name).replace("dense_resource<kernel>", "dense<[[[[1.0], [2.0]]]]>")  # as it holds
    for age, version in (("oldest", "1.0.0"), ("newest", stablehlo.get_current_version())):
        artifact = stablehlo.serialize_portable_artifact_str(text, version)
        Path(f"{name.lower()}_{age}.mlirbc").write_bytes(artifact)

jax.config.update("jax_traceback_in_locations_limit", 0)  # or it would hold this machine's paths
layers = [Layer(np.zeros((m, n), np.float32), np.zeros(n, np.float32)) for m, n in ((32, 8), (8, 3))]
for name, rows in (("predict", "b"), ("predict_five", "5")):  # only with static sizes does JAX drop `unused`
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{rows}, 32"), np.float32)
    exported = jax.export.export(jax.jit(predict))({"layers": layers}, x, np.int32(0), scale=np.float32(1))
    Path(f"{name}.jax").write_bytes(exported.serialize())
