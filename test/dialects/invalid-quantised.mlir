// RUN: mxir-opt %s --verify-diagnostics

#acc = #mx.wmma<{version = 2, waves = [1, 1]}>
#runs = #mx.blocked<{per_lane = [32, 1], lanes = [2, 16], waves = [1, 1], order = [0, 1]}>
#single = #mx.blocked<{per_lane = [1, 1], lanes = [16, 2], waves = [1, 1], order = [0, 1]}>
!codes = tensor<64x16xui4, #runs>
!values = tensor<64x16xf16, #runs>
!a = tensor<16x32xf16, #mx.dot_operand<{index = 0, parent = #acc}>>
!b = tensor<32x16xf16, #mx.dot_operand<{index = 1, parent = #acc}>>
!c = tensor<16x16xf32, #acc>
!whole = tensor<?x?xf16>

func.func @axis(%x0: !codes, %x1: f16) {
  // expected-error @+1 {{needs 'axis' to be -2 or -1}}
  %y = "mx.dequantize"(%x0, %x1) {axis = 0} : (!codes, f16) -> !values
  return
}

func.func @codes(%x0: !values, %x1: f16) {
  // expected-error @+1 {{cannot take codes of f16}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2} : (!values, f16) -> !values
  return
}

func.func @scales(%x0: !codes, %x1: i32) {
  // expected-error @+1 {{needs its scales and its result to be f16, bf16 or f32}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2} : (!codes, i32) -> !values
  return
}

func.func @zero_points_of_floats(%x0: tensor<?x?xf4E2M1FN>, %x1: f32, %x2: i32) {
  // expected-error @+1 {{which only unsigned codes can have}}
  %y = "mx.dequantize"(%x0, %x1, %x2) {axis = -2} : (tensor<?x?xf4E2M1FN>, f32, i32) -> !whole
  return
}

func.func @zero_points(%x0: !codes, %x1: f16, %x2: f64) {
  // expected-error @+1 {{cannot take zero points of f64}}
  %y = "mx.dequantize"(%x0, %x1, %x2) {axis = -2} : (!codes, f16, f64) -> !values
  return
}

func.func @block(%x0: tensor<?x?xui4>, %x1: !whole) {
  // expected-error @+1 {{needs 'block'}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2} : (tensor<?x?xui4>, !whole) -> !whole
  return
}

func.func @ranks(%x0: tensor<?x?x?xui4>, %x1: !whole) {
  // expected-error @+1 {{needs operands of one rank}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2, block = 32} : (tensor<?x?x?xui4>, !whole) -> !whole
  return
}

func.func @layouts(%x0: !codes, %x1: f16) {
  // expected-error @+1 {{in one layout}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2} : (!codes, f16) -> tensor<64x16xf16, #single>
  return
}

func.func @foreign_scales(%x0: !codes, %x1: tensor<2x16xf16, #single>) {
  // expected-error @+1 {{to hold the scales and zero points of its own codes}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2} : (!codes, tensor<2x16xf16, #single>) -> !values
  return
}

func.func @short_scales(%x0: tensor<64x16xui4, #single>, %x1: f16) {
  // expected-error @+1 {{needs 'short_scales' to be true or false}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2, short_scales = 1} : (tensor<64x16xui4, #single>, f16) -> tensor<64x16xf16, #single>
  return
}

func.func @interleaved(%x0: tensor<64x16xui4, #single>, %x1: f16) {
  // expected-error @+1 {{whole dwords of interleaved codes}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2, interleaved = true} : (tensor<64x16xui4, #single>, f16) -> tensor<64x16xf16, #single>
  return
}

func.func @unpack(%x0: tensor<?x?xui8>) {
  // expected-error @+1 {{turns bytes into elements of 2, 4 or 6 bits}}
  %y = "mx.unpack"(%x0) {axis = -2} : (tensor<?x?xui8>) -> !whole
  return
}

func.func @take(%x0: !whole, %x1: !whole) {
  // expected-error @+1 {{needs i32 indices}}
  %y = "mx.take"(%x0, %x1) {axis = -2} : (!whole, !whole) -> !whole
  return
}

func.func @gather(%x0: memref<?x?xf16>, %x1: tensor<64x16xi32, #runs>, %x2: tensor<64x16xi32, #runs>) {
  // expected-error @+1 {{i32 tiles in the layout of its result}}
  %y = "mx.gather"(%x0, %x1, %x2) : (memref<?x?xf16>, tensor<64x16xi32, #runs>, tensor<64x16xi32, #runs>) -> tensor<64x16xf16, #single>
  return
}

func.func @gather_batch(%x0: memref<?x?x?xf16>, %x1: tensor<64x16xi32, #runs>, %x2: tensor<64x16xi32, #runs>) {
  // expected-error @+1 {{an index for each axis before its last two}}
  %y = "mx.gather"(%x0, %x1, %x2) : (memref<?x?x?xf16>, tensor<64x16xi32, #runs>, tensor<64x16xi32, #runs>) -> !values
  return
}

func.func @iota() {
  // expected-error @+1 {{needs to give an i32 tile}}
  %y = "mx.iota"() {axis = 0} : () -> !values
  return
}

func.func @scaled_dot(%x0: !a, %x1: !b, %x2: !c, %x3: f32, %x4: !c) {
  // expected-error @+1 {{needs the scales of B to be f32 or f8E8M0FNU, as a scalar or as a 1x16 tile}}
  %y = "mx.scaled_dot"(%x0, %x1, %x2, %x3, %x4) : (!a, !b, !c, f32, !c) -> !c
  return
}

func.func @partial_dot_shapes(%x0: !values, %x1: !values) {
  // expected-error @+1 {{cannot multiply 64x16 by 64x16}}
  %y = "mx.partial_dot"(%x0, %x1) : (!values, !values) -> tensor<2x16xf32, #runs>
  return
}

func.func @partial_dot_lanes(%x0: tensor<1x64xf16, #single>, %x1: !values) {
  // expected-error @+1 {{to hold all the operands of its own partial sums}}
  %y = "mx.partial_dot"(%x0, %x1) : (tensor<1x64xf16, #single>, !values) -> tensor<2x16xf32, #runs>
  return
}

func.func @part(%x0: !values) {
  // expected-error @+1 {{cannot place a 16x16 tile at [64, 0] in a 64x16 tile}}
  %y = "mx.convert_layout"(%x0) {at = [64, 0]} : (!values) -> tensor<16x16xf16, #acc>
  return
}

func.func @offsets_of_integers(%x0: !codes, %x1: f16, %x2: i32) {
  // expected-error @+1 {{has offsets, so needs unsigned codes and a third operand of f16}}
  %y = "mx.dequantize"(%x0, %x1, %x2) {axis = -2, offsets = true} : (!codes, f16, i32) -> !values
  return
}

func.func @offsets_flag(%x0: !codes, %x1: f16) {
  // expected-error @+1 {{needs 'offsets' to be true or false}}
  %y = "mx.dequantize"(%x0, %x1, %x1) {axis = -2, offsets = 1} : (!codes, f16, f16) -> !values
  return
}

func.func @short_table(%x0: !codes, %x1: f16) {
  // expected-error @+1 {{needs 'table' to be an array<f32> of 16 entries}}
  %y = "mx.dequantize"(%x0, %x1) {axis = -2, table = array<f32: 1.0>} : (!codes, f16) -> !values
  return
}

func.func @table_and_zero_point(%x0: !codes, %x1: f16) {
  // expected-error @+1 {{has a table, so needs codes of ui4 or ui8 and no third operand}}
  %y = "mx.dequantize"(%x0, %x1, %x1) {axis = -2, table = array<f32: 0., 1., 2., 3., 4., 5., 6., 7.,
      0., 1., 2., 3., 4., 5., 6., 7.>} : (!codes, f16, f16) -> !values
  return
}
