func.func @layer(%x: tensor<2x12x40xf16>, %w: tensor<56x40xf16>, %bias: tensor<56xf32>) -> tensor<2x12x56xf16> {
  %p = stablehlo.dot_general %x, %w, contracting_dims = [2] x [1] : (tensor<2x12x40xf16>, tensor<56x40xf16>) -> tensor<2x12x56xf32>
  %b = stablehlo.broadcast_in_dim %bias, dims = [2] : (tensor<56xf32>) -> tensor<2x12x56xf32>
  %s = stablehlo.add %p, %b : tensor<2x12x56xf32>
  %z = stablehlo.constant dense<0.0> : tensor<f32>
  %zs = stablehlo.broadcast_in_dim %z, dims = [] : (tensor<f32>) -> tensor<2x12x56xf32>
  %r = stablehlo.maximum %s, %zs : tensor<2x12x56xf32>
  %y = stablehlo.convert %r : (tensor<2x12x56xf32>) -> tensor<2x12x56xf16>
  return %y : tensor<2x12x56xf16>
}
