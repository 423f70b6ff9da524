// RUN: mxir-opt %s --split-input-file --verify-diagnostics --convert-mx-to-rocdl=target=gfx1201 \
// RUN:   | FileCheck %s

!bytes = memref<?x?xui8, #mx.global<{compact = true}>>
!view = memref<?x?xui8, strided<[?, 1]>>
!tile = tensor<32x32xui8, #mx.blocked<{per_lane = [1, 32], lanes = [32, 1], waves = [1, 1], order = [1, 0]}>>

// One load fetches a lane's 32 codes of Q4_0. They are decoded where they are used, after the barrier.
// CHECK-LABEL: func @q4_0
// CHECK: rocdl.raw.ptr.buffer.load {{.+}} : vector<4xi32>
// CHECK-NOT: rocdl.raw.ptr.buffer.load
// CHECK: rocdl.s.barrier
// CHECK-COUNT-8: arith.andi %{{.+}}, %c252645135_i32
func.func @q4_0(%x: !bytes, %y: !bytes) attributes {mx.kernel} {
  %codes = "mx.field"(%x) {axis = -1, record = 18, planes = [[4, 16, [8, 16, 32, 64, 4]]]} : (!bytes) -> !view
  %c0 = arith.constant 0 : index
  %tile = "mx.load"(%codes, %c0, %c0) : (!view, index, index) -> !tile
  "mx.barrier"() : () -> ()
  "mx.store"(%tile, %y, %c0, %c0) : (!tile, !bytes, index, index) -> ()
  return
}

// -----

!bytes = memref<?x?xui8>
!view = memref<?x?xui8, strided<[?, 1]>>
!tile = tensor<32x32xui8, #mx.blocked<{per_lane = [1, 32], lanes = [32, 1], waves = [1, 1], order = [1, 0]}>>

func.func @within_a_record(%x: !bytes) attributes {mx.kernel} {
  %codes = "mx.field"(%x) {axis = -1, record = 18, planes = [[4, 16, [8, 16, 32, 64, 4]]]} : (!bytes) -> !view
  %c16 = arith.constant 16 : index
  // expected-error @+1 {{needs an index along its field that is evidently a multiple of 32}}
  %tile = "mx.load"(%codes, %c16, %c16) : (!view, index, index) -> !tile
  return
}

// -----

!bytes = memref<?x?xui8>
!view = memref<?x?xui8, strided<[?, 1]>>
!tile = tensor<32xui8, #mx.blocked<{per_lane = [1], lanes = [32], waves = [1], order = [0]}>>

func.func @rank(%x: !bytes) attributes {mx.kernel} {
  %codes = "mx.field"(%x) {axis = -1, record = 1, planes = [[4, 0, [4]]]} : (!bytes) -> !view
  %c0 = arith.constant 0 : index
  // expected-error @+1 {{needs a tile of rank 2 to load from mx.field}}
  %tile = "mx.load"(%codes, %c0, %c0) : (!view, index, index) -> !tile
  return
}
