func.func @layer(%x: tensor<24x40xf32>, %w: tensor<56x40xf32>, %bias: tensor<56xf32>) -> tensor<24x56xf32> {
  %sx = tosa.const_shape {values = dense<[1, 24, 40]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %sw = tosa.const_shape {values = dense<[1, 40, 56]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %sb = tosa.const_shape {values = dense<[1, 56]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %sy = tosa.const_shape {values = dense<[24, 56]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %wt = tosa.transpose %w {perms = array<i32: 1, 0>} : (tensor<56x40xf32>) -> tensor<40x56xf32>
  %a = tosa.reshape %x, %sx : (tensor<24x40xf32>, !tosa.shape<3>) -> tensor<1x24x40xf32>
  %b = tosa.reshape %wt, %sw : (tensor<40x56xf32>, !tosa.shape<3>) -> tensor<1x40x56xf32>
  %p = tosa.matmul %a, %b, %zero, %zero : (tensor<1x24x40xf32>, tensor<1x40x56xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x24x56xf32>
  %y = tosa.reshape %p, %sy : (tensor<1x24x56xf32>, !tosa.shape<2>) -> tensor<24x56xf32>
  %row = tosa.reshape %bias, %sb : (tensor<56xf32>, !tosa.shape<2>) -> tensor<1x56xf32>
  %sum = tosa.add %y, %row : (tensor<24x56xf32>, tensor<1x56xf32>) -> tensor<24x56xf32>
  %out = tosa.clamp %sum {min_val = 0.0 : f32, max_val = 6.0 : f32} : (tensor<24x56xf32>) -> tensor<24x56xf32>
  return %out : tensor<24x56xf32>
}
