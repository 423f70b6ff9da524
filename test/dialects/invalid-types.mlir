// RUN: mxir-opt %s --verify-diagnostics

// expected-error @+1 {{unknown field 'warps'}}
func.func @unknown_field(%x: tensor<16x16xf32, #mx.wmma<{version = 1, waves = [1, 1], warps = 1}>>) { return }

// expected-error @+1 {{the field 'waves' is missing}}
func.func @missing_field(%x: tensor<16x16xf32, #mx.wmma<{version = 1}>>) { return }

// expected-error @+1 {{waves must be a list of integers, not 4}}
func.func @type_of_field(%x: tensor<16x16xf32, #mx.wmma<{version = 1, waves = 4}>>) { return }

// expected-error @+1 {{version must be 1 (RDNA3) or 2 (RDNA4) or 3 (gfx1250), not 7}}
func.func @version(%x: tensor<16x16xf32, #mx.wmma<{version = 7, waves = [1, 1]}>>) { return }

// expected-error @+1 {{waves must hold powers of two}}
func.func @waves(%x: tensor<16x16xf32, #mx.wmma<{version = 1, waves = [3, 1]}>>) { return }

// expected-error @+1 {{waves must have 2 entries}}
func.func @rank_of_waves(%x: tensor<16xf32, #mx.wmma<{version = 1, waves = [1]}>>) { return }

// expected-error @+1 {{instr_shape must be [16, 16, 16] on version 1}}
func.func @instr_shape(%x: tensor<16x16xf32, #mx.wmma<{version = 1, waves = [1, 1], instr_shape = [16, 16, 32]}>>) { return }

// expected-error @+1 {{index must be 0 (A) or 1 (B)}}
func.func @index(%x: tensor<16x16xf16, #mx.dot_operand<{index = 2, parent = #mx.wmma<{version = 1, waves = [1, 1]}>}>>) { return }

// expected-error @+1 {{parent must be #mx.wmma or #mx.mfma or #mx.mma or #mx.blocked, not #mx.shared}}
func.func @parent(%x: tensor<16x16xf16, #mx.dot_operand<{index = 0, parent = #mx.shared<{order = [1, 0]}>}>>) { return }

// expected-error @+1 {{k_width = 16 needs a depth of 32, but K is 16}}
func.func @k_width(%x: tensor<16x16xf16, #mx.dot_operand<{index = 0, k_width = 16, parent = #mx.wmma<{version = 2, waves = [1, 1]}>}>>) { return }

// expected-error @+1 {{order must name each of 1 to 3 axes once}}
func.func @order(%x: tensor<32xf32, #mx.blocked<{per_lane = [1], lanes = [32], waves = [1], order = [1]}>>) { return }

// expected-error @+1 {{per_lane must have 1 entries}}
func.func @lengths(%x: tensor<32xf32, #mx.blocked<{per_lane = [1, 1], lanes = [32], waves = [1], order = [0]}>>) { return }

// expected-error @+1 {{the shape of a tile must hold powers of two}}
func.func @shape(%x: tensor<16x48xf32, #mx.wmma<{version = 1, waves = [1, 1]}>>) { return }

// expected-error @+1 {{needs a tile of constant shape}}
func.func @open_shape(%x: tensor<?x16xf32, #mx.wmma<{version = 1, waves = [1, 1]}>>) { return }

// expected-error @+1 {{a tile of rank 3 has an encoding of rank 2}}
func.func @rank(%x: tensor<2x16x16xf32, #mx.wmma<{version = 1, waves = [1, 1]}>>) { return }

// expected-error @+1 {{a lane would hold 524288 elements}}
func.func @giant(%x: tensor<4096x4096xf32, #mx.wmma<{version = 1, waves = [1, 1]}>>) { return }

// expected-error @+1 {{unknown element type f80}}
func.func @element(%x: tensor<16x16xf80, #mx.wmma<{version = 1, waves = [1, 1]}>>) { return }

// expected-error @+1 {{needs a tensor with a #mx.blocked, #mx.wmma, #mx.mfma, #mx.mma, #mx.dot_operand or #mx.linear encoding}}
func.func @shared_tensor(%x: tensor<16x16xf32, #mx.shared<{order = [1, 0]}>>) { return }

// expected-error @+1 {{padding must hold pairs of a power-of-two interval}}
func.func @padding(%x: memref<16x16xf32, #mx.shared<{order = [1, 0], padding = [[12, 4]]}>>) { return }

// expected-error @+1 {{swizzle [16] leaves a row of 16 elements}}
func.func @swizzle(%x: memref<16x16xf32, #mx.shared<{order = [1, 0], swizzle = [16]}>>) { return }

// expected-error @+1 {{needs an LDS buffer without strides}}
func.func @strided_lds(%x: memref<16x16xf32, strided<[32, 1]>, #mx.shared<{order = [1, 0]}>>) { return }

// expected-error @+1 {{cannot pass an LDS buffer on}}
func.func @lds_argument(%x: memref<16x16xf32, #mx.shared<{order = [1, 0]}>>) { return }

// expected-error @+1 {{align must hold powers of two}}
func.func @align(%x: memref<16x16xf32, #mx.global<{align = 12}>>) { return }

// expected-error @+1 {{row-major, or strided with no offset}}
func.func @offset(%x: memref<16xf32, strided<[1], offset: 4>, #mx.global<{}>>) { return }

// expected-error @+1 {{version must be 3 (CDNA3) or 4 (CDNA4), not 2}}
func.func @mfma_version(%x: tensor<16x16xf32, #mx.mfma<{version = 2, waves = [1, 1]}>>) { return }

// expected-error @+1 {{sum_bits must be 32 or 64, not 16}}
func.func @sum_bits(%x: tensor<16x16xf16, #mx.mfma<{version = 3, waves = [1, 1], sum_bits = 16}>>) { return }

// expected-error @+1 {{instr_shape must be [16, 8, 16] on version 2, not [16, 16, 16]}}
func.func @mma_shape(%x: tensor<16x16xf32, #mx.mma<{version = 2, waves = [1, 1], instr_shape = [16, 16, 16]}>>) { return }
