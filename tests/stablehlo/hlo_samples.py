"""Whole modules that several tests share."""

# A running sum of rows, as `lax.scan` is exported, for any number of rows.
SCAN = """
module @scan {
  func.func public @main(%x: tensor<?x3xf32>) -> (tensor<3xf32>, tensor<?x3xf32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x3xf32>) -> tensor<i32>
    %ok = stablehlo.compare GE, %n, %one, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.custom_call @shape_assertion(%ok, %n) {error_message = "n is {0}, not {1}"} : (tensor<i1>,tensor<i32>)->()
    %rows = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
    %three = stablehlo.constant dense<3> : tensor<1xi32>
    %shape = stablehlo.concatenate %rows, %three, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
    %start = stablehlo.constant dense<[0.0, 10.0, 20.0]> : tensor<3xf32>
    %empty = stablehlo.dynamic_broadcast_in_dim %start, %shape, dims = [1]
      : (tensor<3xf32>, tensor<2xi32>) -> tensor<?x3xf32>
    %r:3 = stablehlo.while(%i = %zero, %sum = %start, %sums = %empty) : tensor<i32>, tensor<3xf32>, tensor<?x3xf32>
    cond {
      %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %row = stablehlo.dynamic_slice %x, %i, %zero, sizes = [1, 3]
        : (tensor<?x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x3xf32>
      %next = func.call @plus(%sum, %row) : (tensor<3xf32>, tensor<1x3xf32>) -> tensor<3xf32>
      %wide = stablehlo.broadcast_in_dim %next, dims = [1] : (tensor<3xf32>) -> tensor<1x3xf32>
      %filled = stablehlo.dynamic_update_slice %sums, %wide, %i, %zero
        : (tensor<?x3xf32>, tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<?x3xf32>
      %j = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %j, %next, %filled : tensor<i32>, tensor<3xf32>, tensor<?x3xf32>
    }
    return %r#1, %r#2 : tensor<3xf32>, tensor<?x3xf32>
  }
  func.func private @plus(%a: tensor<3xf32>, %row: tensor<1x3xf32>) -> tensor<3xf32> {
    %b = stablehlo.reshape %row : (tensor<1x3xf32>) -> tensor<3xf32> loc(#here)
    %c = stablehlo.add %a, %b : tensor<3xf32> loc("plus"("model.py":3:1))
    return %c : tensor<3xf32>
  }
}
#here = loc("model.py":2:1)
"""

BRANCHES = """
func.func @main(%which: tensor<i32>, %pair: tuple<tensor<2xf32>, tensor<i1>>) -> tuple<tensor<2xf32>> {
  %x = stablehlo.get_tuple_element %pair[0] : (tuple<tensor<2xf32>, tensor<i1>>) -> tensor<2xf32>
  %flag = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<2xf32>, tensor<i1>>) -> tensor<i1>
  %y = "stablehlo.case"(%which) ({
    stablehlo.return %x : tensor<2xf32>
  }, {
    %z = "stablehlo.if"(%flag) ({
      %minus = stablehlo.negate %x : tensor<2xf32>
      stablehlo.return %minus : tensor<2xf32>
    }, {
      %square = stablehlo.composite "my.square" %x {decomposition = @square} : (tensor<2xf32>) -> tensor<2xf32>
      stablehlo.return %square : tensor<2xf32>
    }) : (tensor<i1>) -> tensor<2xf32>
    stablehlo.return %z : tensor<2xf32>
  }) : (tensor<i32>) -> tensor<2xf32>
  %result = stablehlo.tuple %y : tuple<tensor<2xf32>>
  return %result : tuple<tensor<2xf32>>
}
func.func private @square(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""

# The short forms of the ops with the most attributes.
LAYERS = """
func.func @main(%x: tensor<1x4x4x2xf32>, %ids: tensor<3x1xi32>) -> tensor<3xf32> {
  %k = stablehlo.constant dense_resource<kernel> : tensor<1x1x2x1xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
    window = {stride = [2, 1], pad = [[0, 0], [1, 0]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
    : (tensor<1x4x4x2xf32>, tensor<1x1x2x1xf32>) -> tensor<1x2x5x1xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x2x5x1xf32>) -> tensor<2x5xf32>
  %2 = stablehlo.slice %1 [0:2, 1:5:2] : (tensor<2x5xf32>) -> tensor<2x2xf32>
  %3 = stablehlo.pad %2, %zero, low = [1, 0], high = [0, 0], interior = [0, 0]
    : (tensor<2x2xf32>, tensor<f32>) -> tensor<3x2xf32>
  %4 = stablehlo.dot_general %3, %2, contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT]
    : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
  %5 = "stablehlo.gather"(%4, %ids) <{slice_sizes = array<i64: 1, 2>, dimension_numbers = #stablehlo.gather<
    offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}>
    : (tensor<3x2xf32>, tensor<3x1xi32>) -> tensor<3x2xf32>
  %6 = stablehlo.reduce(%5 init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<3x2xf32>, tensor<f32>) -> tensor<3xf32>
  return %6 : tensor<3xf32>
}
{-# dialect_resources: { builtin: { kernel: "0x040000000000803F00000040" } } #-}
"""
