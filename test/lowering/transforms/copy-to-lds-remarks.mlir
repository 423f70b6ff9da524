// RUN: mxir-opt %s --mx-copy-to-lds=target=gfx950 --verify-diagnostics | FileCheck %s

!tile = tensor<16x16xi32, #mx.blocked<{per_lane = [1, 4], lanes = [16, 4], waves = [1, 1], order = [1, 0]}>>
!buffer = memref<16x16xi32, #mx.shared<{order = [1, 0]}>>
!array = memref<?x?xi32, strided<[?, 1]>, #mx.global<{align = 16, compact = true}>>
!unaligned = memref<?x?xi32, strided<[?, 1]>, #mx.global<{align = 4, compact = true}>>

// CHECK-LABEL: func @a_load_that_stays_beside_a_copy_is_named
// CHECK: "mx.lds_copy"
// CHECK: "mx.load"(%arg1
func.func @a_load_that_stays_beside_a_copy_is_named(%x: !array, %y: !unaligned, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %x_ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  %y_ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  %stages = scf.for %k = %c0 to %n step %n iter_args(%stage = %c0) -> index {
    %a = "mx.load"(%x, %k, %c0) {edges = ["any", "none"]} : (!array, index, index) -> !tile
    // expected-remark @below {{is no asynchronous copy, which needs its array and its origin to be aligned}}
    %b = "mx.load"(%y, %k, %c0) {edges = ["any", "none"]} : (!unaligned, index, index) -> !tile
    %x_later = "mx.lds_slot"(%x_ring, %stage) {ahead = 1} : (!buffer, index) -> !buffer
    "mx.lds_store"(%a, %x_later) : (!tile, !buffer) -> ()
    %y_later = "mx.lds_slot"(%y_ring, %stage) {ahead = 1} : (!buffer, index) -> !buffer
    "mx.lds_store"(%b, %y_later) : (!tile, !buffer) -> ()
    %next = arith.addi %stage, %c1 : index
    scf.yield %next : index
  }
  return
}
