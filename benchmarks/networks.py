"""ResNet-18 and MobileNetV2 with random weights, from StableHLO, timed beside ONNX Runtime on the same network.

    python benchmarks/networks.py [resnet18] [mobilenet_v2] [--batch 1 8] [--layout NHWC]

It needs jax, onnx and onnxruntime. Batch norms are folded into the weights, which are constants. The contenders take
turns, and the best time of each counts. The exit status is 1 if a ratio is below `--worst`.
"""

import argparse
import sys
import time

import jax
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import stridewise as sw


def resnet18(net, x):
    x, width = net.pool(net.clip(net.convolve(x, 3, 64, 7, 2))), 64
    for wider in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = wider // width
        y = net.convolve(net.clip(net.convolve(x, width, wider, 3, stride)), wider, wider, 3)
        x, width = net.clip(net.add(y, x if stride == 1 else net.convolve(x, width, wider, 1, stride))), wider
    return net.classify(x, width)


def mobilenet_v2(net, x):
    x, width = net.clip(net.convolve(x, 3, 32, 3, 2), 6), 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expansion, wider, repeats, first_stride in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            hidden = expansion * width
            y = net.clip(net.convolve(x, width, hidden, 1), 6) if expansion > 1 else x
            y = net.convolve(net.clip(net.convolve(y, hidden, hidden, 3, stride, groups=hidden), 6), hidden, wider, 1)
            x, width = net.add(x, y) if (stride, width) == (1, wider) else y, wider
    return net.classify(net.clip(net.convolve(x, width, 1280, 1), 6), 1280)


class Layers:
    """Each subclass draws the same weights, in the same order."""

    def __init__(self):
        self._random = np.random.default_rng(0)

    def weights(self, *shape):
        scale = np.float32(np.prod(shape[1:]) ** -0.5)
        return self._random.standard_normal(shape, np.float32) * scale, self._random.random(shape[0], np.float32)


class InJax(Layers):
    add = staticmethod(jax.numpy.add)

    def __init__(self, layout):
        super().__init__()
        self._layout = layout

    def _arranged(self, spatial, channels):
        return [{"N": (0, 0) if isinstance(spatial, tuple) else 1, "C": channels}.get(a, spatial) for a in self._layout]

    def convolve(self, x, inputs, outputs, size, stride=1, groups=1):
        kernel, bias = self.weights(outputs, inputs // groups, size, size)
        kernel, order = (kernel, "OIHW") if self._layout == "NCHW" else (kernel.transpose(2, 3, 1, 0), "HWIO")
        options = {"dimension_numbers": (self._layout, order, self._layout), "feature_group_count": groups}
        y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), [(size // 2,) * 2] * 2, **options)
        return y + bias.reshape(self._arranged(1, outputs))

    def clip(self, x, high=None):
        return jax.numpy.clip(x, 0, high)

    def pool(self, x):
        window = self._arranged(3, 1), self._arranged(2, 1), self._arranged((1, 1), (0, 0))
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window)

    def classify(self, x, width):
        matrix, bias = self.weights(1000, width)
        return x.mean([self._layout.index(axis) for axis in "HW"]) @ matrix.T + bias


class InOnnx(Layers):
    def __init__(self):
        super().__init__()
        self.nodes, self.constants = [], []

    def _node(self, op, x, *others, **attributes):
        names = [x]
        for other in others:
            names.append(other if isinstance(other, str) else f"constant{len(self.constants)}")
            self.constants += [] if isinstance(other, str) else [numpy_helper.from_array(other, names[-1])]
        self.nodes.append(helper.make_node(op, names, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def convolve(self, x, inputs, outputs, size, stride=1, groups=1):
        weights = self.weights(outputs, inputs // groups, size, size)
        return self._node("Conv", x, *weights, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)

    def clip(self, x, high=None):
        return self._node("Clip", x, *map(np.asarray, np.float32([0, high]))) if high else self._node("Relu", x)

    def add(self, x, y):
        return self._node("Add", x, y)

    def pool(self, x):
        return self._node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def classify(self, x, width):
        return self._node(
            "Gemm", self._node("Flatten", self._node("GlobalAveragePool", x)), *self.weights(1000, width), transB=1
        )


def with_onnxruntime(network, x):
    result = network(net := InOnnx(), "x")
    inputs, outputs = (
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (("x", x.shape), (result, None))
    )
    graph = helper.make_graph(net.nodes, network.__name__, inputs, outputs, net.constants)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = sw.get_num_threads()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})[0]


def with_stridewise(network, x, layout):
    x = np.ascontiguousarray(x.transpose(["NCHW".index(axis) for axis in layout]))
    exported = jax.export.export(jax.jit(lambda x: network(InJax(layout), x)))(x)
    module = sw.stablehlo.load(exported.mlir_module_serialized, strict=True)
    return lambda: module(x)


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


NETWORKS = {network.__name__: network for network in (resnet18, mobilenet_v2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--layout", choices=["NHWC", "NCHW"], default="NHWC", help="of the StableHLO module")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--worst", type=float, default=0.95)
    options = parser.parse_args()
    ratios = []
    print(f"{'ms':24}{'ONNX Runtime':>14}{'stridewise':>12}")
    for name, batch in ((name, batch) for name in options.networks for batch in options.batch):
        x = np.random.default_rng(1).standard_normal((batch, 3, 224, 224), np.float32)
        runs = with_onnxruntime(NETWORKS[name], x), with_stridewise(NETWORKS[name], x, options.layout)
        expected = runs[0]()
        np.testing.assert_allclose(runs[1](), expected, atol=1e-4 * abs(expected).max())
        best = [np.inf, np.inf]
        for number in [0, 1] * options.rounds:
            time.sleep(0.2)  # until the last contender's threads have stopped spinning
            best[number] = min(best[number], *(seconds(runs[number]) for _ in range(5)))
        ratios.append(best[0] / best[1])
        print(f"{f'{name}, batch {batch}':24}{1e3 * best[0]:14.2f}{1e3 * best[1]:12.2f}{ratios[-1]:7.2f}x")
    return int(min(ratios) < options.worst)


if __name__ == "__main__":
    sys.exit(main())
