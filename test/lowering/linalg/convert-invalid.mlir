// RUN: mxir-opt %s --split-input-file --convert-linalg-to-mx --verify-diagnostics

!t = tensor<4x4xf32>
func.func @softmax(%a: !t, %b: !t, %c: !t) -> !t {
  // expected-error @+1 {{'linalg.softmax' op cannot be converted; a function may hold one linalg contraction}}
  %d = linalg.softmax dimension(1) ins(%a : !t) outs(%c : !t) -> !t
  return %d : !t
}

// -----

!t = memref<4x4xf32>
func.func @convolution(%a: !t, %b: memref<2x2xf32>, %c: memref<3x3xf32>) {
  // expected-error @+1 {{a map may only permute its dimensions}}
  linalg.conv_2d ins(%a, %b : !t, memref<2x2xf32>) outs(%c : memref<3x3xf32>)
  return
}

// -----

!t = memref<4x4xf32>
func.func @first_row(%a: !t, %b: !t, %c: !t) {
  // expected-error @+1 {{with 0 only along an axis of length 1}}
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (0, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]} ins(%a : !t) outs(%c : !t) {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  }
  return
}

// -----

!t = memref<4x4xf32>
func.func @row_sums(%a: !t, %c: memref<4xf32>) {
  // expected-error @+1 {{is a reduction but no matmul: its body must yield out + a * b}}
  linalg.reduce { arith.addf } ins(%a : !t) outs(%c : memref<4xf32>) dimensions = [1]
  return
}

// -----

!t = memref<4x4xf32>
func.func @index(%a: !t, %b: !t, %c: !t) {
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]} outs(%c : !t) {
  ^bb0(%x: f32):
    // expected-error @+1 {{a body may hold arith and math on scalars}}
    %i = linalg.index 0 : index
    linalg.yield %x : f32
  }
  return
}

// -----

!t = memref<4x4xf32>
// expected-error @+1 {{needs an output that depends on a linalg.matmul}}
func.func @no_matmul(%a: !t, %b: !t, %c: !t) {
  linalg.add ins(%a, %b : !t, !t) outs(%c : !t)
  return
}

// -----

!t = memref<4x4xf32>
func.func @two_matmuls(%a: !t, %b: !t, %c: !t) {
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t)
  // expected-error @+1 {{is a second matmul}}
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t)
  return
}

// -----

!t = memref<4x4xf32>
func.func @overwritten_operand(%a: !t, %b: !t) {
  // expected-error @+1 {{would overwrite argument 0 while other workgroups read it}}
  linalg.matmul ins(%a, %b : !t, !t) outs(%a : !t)
  return
}

// -----

!t = tensor<4x4xf32>
func.func @unfilled(%a: !t, %b: !t) -> !t {
  %c = tensor.empty() : !t
  // expected-error @+1 {{linalg.fill it first}}
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %d : !t
}

// -----

!t = tensor<4x4xf32>
func.func @empty_result(%a: !t, %b: !t, %c: !t) -> (!t, !t) {
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %e = tensor.empty() : !t
  // expected-error @+1 {{an output that holds nothing}}
  return %d, %e : !t, !t
}

// -----

!t = tensor<4x4xf32>
func.func @no_result(%a: !t, %b: !t, %c: !t) {
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  // expected-error @+1 {{has no result and writes to none of its arguments}}
  return
}

// -----

!t = memref<4x4xf32>
func.func @scalar_result(%a: !t, %b: !t, %c: !t, %x: f32) -> f32 {
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t)
  // expected-error @+1 {{a kernel can give only tensors or memrefs}}
  return %x : f32
}

// -----

!t = tensor<4x4xf32>
func.func @two_ranks(%a: !t, %b: !t, %c: !t, %x: tensor<4xf32>) -> (!t, tensor<4xf32>) {
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  // expected-error @+1 {{outputs differ in rank}}
  return %d, %x : !t, tensor<4xf32>
}

// -----

!t = tensor<4x4xf32>
func.func @two_shapes(%a: !t, %b: !t, %c: !t, %x: tensor<4x5xf32>) -> (!t, tensor<4x5xf32>) {
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  // expected-error @+1 {{needs an axis of length 4 where tensor<4x5xf32> has 5}}
  return %d, %x : !t, tensor<4x5xf32>
}

// -----

!t = tensor<4x4xf32>
func.func @computed_operand(%x: !t, %b: !t, %c: !t) -> !t {
  // expected-error @+1 {{cannot be fused into an operand of a matmul}}
  %a = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %d : !t
}

// -----

!t = tensor<2x2xf32>
func.func @constant_weights(%a: !t, %c: !t) -> !t {
  // expected-error @+1 {{pass others as an argument}}
  %b = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !t
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %d : !t
}

// -----

!t = memref<4x4xf32>
func.func @size_as_a_value(%a: !t, %b: !t, %c: !t) {
  %0 = arith.constant 0 : index
  %n = memref.dim %a, %0 : !t
  %i = arith.index_cast %n : index to i32
  // expected-error @+1 {{gives a size, which may only be that of a new tensor}}
  %x = arith.sitofp %i : i32 to f32
  linalg.fill ins(%x : f32) outs(%c : !t)
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t)
  return
}

// -----

!t = tensor<4x4xf32>
func.func @unranked(%a: !t, %b: !t, %c: !t) -> !t {
  // expected-error @+1 {{needs a result of known rank}}
  %x = tensor.cast %a : !t to tensor<*xf32>
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %d : !t
}

// -----

!t = memref<4x4xf32>
// expected-error @+1 {{needs arrays with axes, or plain scalars}}
func.func @rank_0(%a: !t, %b: !t, %c: !t, %x: memref<f32>) {
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t)
  return
}

// -----

!t = memref<4x4xf32>
// expected-error @+1 {{has branches}}
func.func @branches(%a: !t, %b: !t, %c: !t) {
  cf.br ^next
  ^next:
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t)
  return
}

// -----

!t = memref<4x4xi32>
!u = memref<4x4xi32>
func.func @wide_integers(%a: !t, %b: !t, %c: !u) {
  // expected-error @+1 {{multiplies i32 by i32 into i32, not i8 by i8 into i32}}
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !u)
  return
}

// -----

!t = memref<4x4xi32>
!u = memref<4x4xf32>
func.func @wide_integers_as_floats(%a: !t, %b: !t, %c: !u) {
  // expected-error @+1 {{makes an operand of a matmul from i32, but only i8 will do}}
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !u)
  return
}

// -----

!t = memref<4x4xi4>
!u = memref<4x4xi32>
// expected-error @+1 {{needs elements of one byte or more}}
func.func @nibbles(%a: !t, %b: !t, %c: !u) {
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !u)
  return
}

// -----

!t = memref<4x4xf32, affine_map<(i, j) -> (j, i)>>
!u = memref<4x4xf32, affine_map<(i, j) -> (j, i)>>
// expected-error @+1 {{memrefs that are row-major or strided}}
func.func @tiled_layout(%a: !t, %b: !t, %c: !u) {
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !u)
  return
}

// -----

!t = memref<4x4xf32, 3>
!u = memref<4x4xf32, 3>
// expected-error @+1 {{needs memrefs in global memory}}
func.func @lds(%a: !t, %b: !t, %c: !u) {
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !u)
  return
}

// -----

!t = memref<4x4xf32>
func.func @one_sided_sum(%a: !t, %b: !t, %c: !t) {
  // expected-error @+1 {{must sum along axes that both of its operands have}}
  linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (m, n)>, affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]} ins(%a, %b : !t, !t) outs(%c : !t) {
  ^bb0(%x: f32, %y: f32, %z: f32):
    %p = arith.mulf %x, %y : f32
    %s = arith.addf %z, %p : f32
    linalg.yield %s : f32
  }
  return
}

// -----

!t = memref<4x4xf32>
!u = memref<4x4x4xf32>
func.func @crossed_sums(%a: !u, %b: !u, %c: !t) {
  // expected-error @+1 {{needs the axes that it sums along to be neighbours, in one order}}
  linalg.contract indexing_maps = [affine_map<(m, n, k, l) -> (m, k, l)>, affine_map<(m, n, k, l) -> (l, k, n)>, affine_map<(m, n, k, l) -> (m, n)>] ins(%a, %b : !u, !u) outs(%c : !t)
  return
}

// -----

!t = memref<4x4xf32>
!u = memref<4x2x2xf32>
func.func @parts_of_axes(%a: !t, %b: !t, %c: !t) {
  %x = memref.expand_shape %a [[0], [1, 2]] output_shape [4, 2, 2] : !t into !u
  %y = memref.expand_shape %b [[0], [1, 2]] output_shape [4, 2, 2] : !t into !u
  // expected-error @+1 {{has a dimension that is no axis of any array}}
  linalg.contract indexing_maps = [affine_map<(m, n, k, l) -> (m, k, l)>, affine_map<(m, n, k, l) -> (n, k, l)>, affine_map<(m, n, k, l) -> (m, n)>] ins(%x, %y : !u, !u) outs(%c : !t)
  return
}

// -----

!t = tensor<8x8xf32>
func.func @two_cuts(%x: tensor<2x2x2x8xf32>, %b: !t, %c: !t) -> tensor<2x4x8xf32> {
  // expected-error @+1 {{cuts an axis at other places than another reshape does}}
  %a = tensor.collapse_shape %x [[0, 1, 2], [3]] : tensor<2x2x2x8xf32> into !t
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %e = tensor.expand_shape %d [[0, 1], [2]] output_shape [2, 4, 8] : !t into tensor<2x4x8xf32>
  return %e : tensor<2x4x8xf32>
}

// -----

!t = memref<4x4xf32>
!u = memref<4x4xf32>
module attributes {mx.target = "sm_90"} {
  func.func @not_on_this_chip(%a: !t, %b: !t, %c: !u) {
    // expected-error @+1 {{cannot multiply f32 by f32 on sm_90}}
    linalg.matmul ins(%a, %b : !t, !t) outs(%c : !u)
    return
  }
}

// -----

!t = memref<4x4xf16, strided<[?, ?]>>
!u = memref<4x4xf32>
module attributes {mx.target = "gfx1100"} {
  func.func @no_contiguous_axis(%a: !t, %b: !t, %c: !u) {
    // expected-remark @+2 {{b has no contiguous axis}}
    // expected-remark @+1 {{a has no contiguous axis, so the kernel is on a slow path}}
    linalg.matmul ins(%a, %b : !t, !t) outs(%c : !u)
    return
  }
}

// -----

!t = memref<16x8192xf16>
module attributes {mx.target = "gfx1100"} {
  func.func @long_k(%a: !t, %c: memref<16x16xf32>) {
    // expected-remark @+1 {{would cut its K into}}
    linalg.contract indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>] ins(%a, %a : !t, !t) outs(%c : memref<16x16xf32>)
    return
  }
}

// -----

module attributes {mx.target = "gfx1100"} {
  // expected-error @+1 {{has a damaged mxir.interface}}
  func.func @no_interface(%x: memref<?x?xf32>) attributes {mxir.any_target} {
    return
  }
}

// -----

module attributes {mx.target = "gfx1100"} {
  // expected-error @+1 {{to name each axis that its views use}}
  func.func @wrong_axes(%x: memref<?x?xf32>) attributes {mxir.any_target, mxir.interface = {arguments = [{name = "x", element = "f32"}], sources = [{argument = 0, axes = ["m"]}]}} {
    return
  }
}

// -----

module attributes {mx.target = "gfx1100"} {
  // expected-error @+1 {{convert it for a target, then edit it}}
  func.func @edited(%x: memref<?x?xf32>) attributes {mxir.any_target, mxir.interface = {arguments = [{name = "x", element = "f32"}], sources = []}} {
    return
  }
}

// -----

!square = memref<8x8xf32>
func.func @matmul(%a: !square, %c: !square) {
  linalg.matmul ins(%a, %a : !square, !square) outs(%c : !square)
  return
}
func.func @main(%a: !square, %c: !square) {
  // expected-error @+1 {{calls @matmul, which becomes a kernel}}
  func.call @matmul(%a, %c) : (!square, !square) -> ()
  return
}
