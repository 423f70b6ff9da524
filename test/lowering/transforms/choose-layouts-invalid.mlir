// RUN: mxir-opt %s --split-input-file --verify-diagnostics --mx-choose-layouts=target=gfx1100

!bytes = tensor<16x16xf8E5M2>
!sums = tensor<16x16xf32>
func.func @widened(%a: !bytes, %c: !sums) {
  // expected-remark @+1 {{has no instruction on gfx1100 for 16x16x16 of f8E5M2 x f8E5M2 into f32, so it multiplies f16 into f32}}
  %d = "mx.dot"(%a, %a, %c) : (!bytes, !bytes, !sums) -> !sums
  return
}

// -----

!words = tensor<16x16xi32>
func.func @no_wider_type(%a: !words) {
  // expected-error @+1 {{has no instruction on gfx1100 for 16x16x16 of i32 x i32 into i32}}
  %d = "mx.dot"(%a, %a, %a) : (!words, !words, !words) -> !words
  return
}

// -----

!codes = tensor<64x64xf8E5M2>
!sums = tensor<64x64xf32>
func.func @scaled_by_blocks(%a: !codes, %c: !sums, %s: tensor<64x2xf32>, %one: f32) {
  // expected-remark @+1 {{has no scaled instruction on gfx1100, so it scales each block's sum}}
  %d = "mx.scaled_dot"(%a, %a, %c, %s, %one) : (!codes, !codes, !sums, tensor<64x2xf32>, f32) -> !sums
  return
}

// -----

!codes = tensor<64x64xf8E5M2>
!sums = tensor<64x64xf32>
func.func @too_many_scales(%a: !codes, %c: !sums, %s: tensor<4x64xf32>, %one: f32) {
  // expected-error @+1 {{cannot scale the 64x64 of B by 4x64; each scale serves 32 or more values along K}}
  %d = "mx.scaled_dot"(%a, %a, %c, %one, %s) : (!codes, !codes, !sums, f32, tensor<4x64xf32>) -> !sums
  return
}

// -----

!halves = tensor<64x64xf16>
func.func @scaled_into_halves(%a: !halves, %one: f32) {
  // expected-error @+1 {{needs operands of rank 2, and an f32 accumulator}}
  %d = "mx.scaled_dot"(%a, %a, %a, %one, %one) : (!halves, !halves, !halves, f32, f32) -> !halves
  return
}

// -----

func.func @too_large() {
  // expected-error @+1 {{has a 2048x2048 tile, and the limit is 2097152 elements}}
  %zeros = arith.constant dense<0.0> : tensor<2048x2048xf32>
  return
}

// -----

// expected-error @+1 {{a lane would hold 4096 elements of a 512x256 tile, and the limit is 2048}}
func.func @too_few_waves(%x: tensor<512x256xf32>) attributes {mx.waves = 1} {
  return
}

// -----

func.func @odd_shape() {
  // expected-error @+1 {{the shape of a tile must hold powers of two}}
  %zeros = arith.constant dense<0.0> : tensor<3x8xf32>
  return
}

// -----

func.func @no_splat() -> tensor<2xi32> {
  // expected-error @+1 {{must have one value in all the elements of a tile}}
  %pair = arith.constant dense<[1, 2]> : tensor<2xi32>
  return %pair : tensor<2xi32>
}

// -----

// expected-error @+1 {{needs mx.waves to be a power of two up to 32 on gfx1100, not 6}}
func.func @odd_waves(%x: tensor<64xf32>) attributes {mx.waves = 6} {
  return
}
