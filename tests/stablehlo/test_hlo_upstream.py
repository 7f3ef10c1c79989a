"""What exporters other than JAX write: MLIR's own dialects, CHLO's broadcasts, and deprecated ops."""

import numpy as np
import pytest
from hlo_text import expect, expect_module, f32, i32, pairs, region, whole

from stridewise.stablehlo import ModuleError, load

FLATTENED = """
func.func @main(%x: tensor<?x?xf32>) -> (tensor<?xf32>, tensor<i1>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %shape = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
  %columns = tensor.extract %shape[%c1] : tensor<2xindex>
  %size = arith.muli %rows, %columns : index
  %narrow = arith.index_cast %size : index to i32
  %new = tensor.from_elements %narrow : tensor<1xi32>
  %flat = stablehlo.dynamic_reshape %x, %new : (tensor<?x?xf32>, tensor<1xi32>) -> tensor<?xf32>
  %half = "chlo.constant_like"(%flat) {value = 0.5 : f32} : (tensor<?xf32>) -> tensor<?xf32>
  %y = stablehlo.multiply %flat, %half : tensor<?xf32>
  %wide = arith.cmpi slt, %rows, %columns : index
  %flag = tensor.from_elements %wide : tensor<i1>
  return %y, %flag : tensor<?xf32>, tensor<i1>
}"""
ASSUMING = """
func.func @main(%a: tensor<?x1xf32>, %b: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %p = shape.shape_of %a : tensor<?x1xf32> -> tensor<2xindex>
  %q = shape.shape_of %b : tensor<?x?xf32> -> tensor<2xindex>
  %fits = shape.cstr_broadcastable %p, %q : tensor<2xindex>, tensor<2xindex>
  %r = shape.assuming %fits -> (tensor<?x?xf32>) {
    %s = shape.broadcast %p, %q : tensor<2xindex>, tensor<2xindex> -> tensor<2xindex>
    %c = stablehlo.dynamic_broadcast_in_dim %a, %s, dims = [0, 1]
      : (tensor<?x1xf32>, tensor<2xindex>) -> tensor<?x?xf32>
    %d = chlo.broadcast_subtract %c, %b : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
    shape.assuming_yield %d : tensor<?x?xf32>
  }
  return %r : tensor<?x?xf32>
}"""


@pytest.mark.parametrize("shape", [(2, 3), (5, 1)])
def test_arithmetic_on_dimensions(shape):
    x = whole(*shape)
    expect_module(FLATTENED, [x], [x.ravel() / 2, np.array(shape[0] < shape[1])])


def test_the_shape_dialect_broadcasts_and_checks():
    for a, b in ((whole(3, 1), whole(3, 4)), (whole(3, 1), whole(1, 4)), (whole(1, 1), whole(3, 4))):
        expect_module(ASSUMING, [a, b], [a - b])
    with pytest.raises(ModuleError, match=r"\[2, 1\] and \[3, 4\] do not broadcast"):
        load(ASSUMING)(whole(2, 1), whole(3, 4))


def test_arith_reads_signless_integers_as_each_op_says():
    a, b = i32([-7, 7, -8]), i32([2, -2, 4])
    expect("arith.divsi", [a, b], i32([-3, -3, -2]))
    expect("arith.floordivsi", [a, b], a // b)
    expect("arith.ceildivsi", [a, b], -(-a // b))
    expect("arith.divui", [a, b], (a.view(np.uint32) // b.view(np.uint32)).view(np.int32))
    expect("arith.cmpi", [a, b], a.view(np.uint32) < b.view(np.uint32), "predicate = 6")
    expect("arith.extui", [a], a.view(np.uint32).astype(np.int64))


def test_chlo_broadcasts():
    x, row, column = whole(2, 3), whole(3), whole(2)
    expect("chlo.broadcast_add", [x, row], x + row)
    expect(
        "chlo.broadcast_maximum", [column, x], np.maximum(column[:, None], x), "broadcast_dimensions = array<i64: 0>"
    )
    expect("chlo.broadcast_compare", [x, row], x < row, "comparison_direction = #chlo<comparison_direction LT>")
    expect("chlo.broadcast_select", [row > 0, x, f32(1)], np.where(row > 0, x, f32(1)))


@pytest.mark.parametrize(
    ("config", "shapes"),
    [
        ("ab,bc->ca", [(2, 3), (3, 4)]),
        ("...ij,...kj->...ik", [(2, 3, 4), (2, 5, 4)]),
        ("aab,c", [(3, 3, 2), (4,)]),
        ("abc->ca", [(2, 3, 4)]),
    ],
)
def test_einsum(config, shapes):
    operands = [whole(*shape) for shape in shapes]
    name = "einsum" if len(shapes) == 2 else "unary_einsum"
    expect(name, operands, np.einsum(config, *operands), f'einsum_config = "{config}"', atol=1e-9)


def test_collectives_with_a_root_over_one_process():
    x, groups = whole(4), "replica_groups = dense<0> : tensor<1x1xi64>"
    expect("collective_reduce", [x], x, groups, [region("add", "f32", "f32")])
    expect("collective_broadcast", [x, i32([0])], x, f"{groups}, has_dynamic_root")
    with pytest.raises(ModuleError, match="needs several processes"):
        expect("collective_reduce", [x], x, f"replica_groups = {pairs([(0, 1)])}", [region("add", "f32", "f32")])
