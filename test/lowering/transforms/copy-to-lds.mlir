// RUN: mxir-opt %s --mx-copy-to-lds=target=gfx950 \
// RUN:   | FileCheck %s --implicit-check-not=mx.lds_copy --implicit-check-not=mx.lds_wait

!tile = tensor<16x16xi32, #mx.blocked<{per_lane = [1, 4], lanes = [16, 4], waves = [1, 1], order = [1, 0]}>>
!buffer = memref<16x16xi32, #mx.shared<{order = [1, 0]}>>
!array = memref<?x?xi32, strided<[?, 1]>, #mx.global<{align = 16, compact = true}>>
!unaligned = memref<?x?xi32, strided<[?, 1]>, #mx.global<{align = 4, compact = true}>>

// CHECK-LABEL: func @an_iteration_waits_for_the_copy_of_the_one_before
// CHECK: scf.for %[[K:[^ ]+]] =
// CHECK-NEXT: "mx.lds_wait"() :
// CHECK-NEXT: %[[LATER:.+]] = "mx.lds_slot"
// CHECK-NEXT: "mx.lds_copy"(%[[LATER]], %arg0, %[[K]], %{{.+}}) {edges = ["any", "none"]}
// CHECK-NOT: mx.lds_store
// CHECK: scf.yield
// CHECK-NEXT: }
// CHECK-NEXT: "mx.lds_wait"() :
func.func @an_iteration_waits_for_the_copy_of_the_one_before(%x: !array, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  %stages = scf.for %k = %c0 to %n step %n iter_args(%stage = %c0) -> index {
    %tile = "mx.load"(%x, %k, %c0) {edges = ["any", "none"]} : (!array, index, index) -> !tile
    %later = "mx.lds_slot"(%ring, %stage) {ahead = 1} : (!buffer, index) -> !buffer
    "mx.lds_store"(%tile, %later) : (!tile, !buffer) -> ()
    %next = arith.addi %stage, %c1 : index
    scf.yield %next : index
  }
  return
}

// CHECK-LABEL: func @a_transposed_tile_with_a_zero_edge_is_a_copy_from_a_view
// CHECK: mx.lds_wait
// CHECK: %[[VIEW:.+]] = memref.transpose %arg0
// CHECK: "mx.lds_copy"(%{{.+}}, %[[VIEW]], %c0, %{{.+}}) {edges = ["none", "zero"]}
// CHECK-NOT: mx.transpose
// CHECK: mx.lds_wait
!turned = tensor<16x16xi32, #mx.blocked<{per_lane = [4, 1], lanes = [4, 16], waves = [1, 1], order = [0, 1]}>>
!columns = memref<16x16xi32, #mx.shared<{order = [0, 1]}>>
func.func @a_transposed_tile_with_a_zero_edge_is_a_copy_from_a_view(%x: !array, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ring = "mx.lds_alloc"() {slots = 2} : () -> !columns
  %stages = scf.for %k = %c0 to %n step %n iter_args(%stage = %c0) -> index {
    %tile = "mx.load"(%x, %k, %c0) {edges = ["zero", "none"]} : (!array, index, index) -> !tile
    %turned = "mx.transpose"(%tile) : (!tile) -> !turned
    %later = "mx.lds_slot"(%ring, %stage) {ahead = 1} : (!columns, index) -> !columns
    "mx.lds_store"(%turned, %later) : (!turned, !columns) -> ()
    %next = arith.addi %stage, %c1 : index
    scf.yield %next : index
  }
  return
}

// CHECK-LABEL: func @a_copy_cannot_cut_a_piece_with_zeros
// CHECK: mx.lds_store
func.func @a_copy_cannot_cut_a_piece_with_zeros(%x: !array, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  %stages = scf.for %k = %c0 to %n step %n iter_args(%stage = %c0) -> index {
    %tile = "mx.load"(%x, %k, %c0) {edges = ["none", "zero"]} : (!array, index, index) -> !tile
    %later = "mx.lds_slot"(%ring, %stage) {ahead = 1} : (!buffer, index) -> !buffer
    "mx.lds_store"(%tile, %later) : (!tile, !buffer) -> ()
    %next = arith.addi %stage, %c1 : index
    scf.yield %next : index
  }
  return
}

// CHECK-LABEL: func @a_copy_needs_16_aligned_bytes
// CHECK: mx.lds_store
func.func @a_copy_needs_16_aligned_bytes(%x: !unaligned, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  %stages = scf.for %k = %c0 to %n step %n iter_args(%stage = %c0) -> index {
    %tile = "mx.load"(%x, %k, %c0) {edges = ["any", "none"]} : (!unaligned, index, index) -> !tile
    %later = "mx.lds_slot"(%ring, %stage) {ahead = 1} : (!buffer, index) -> !buffer
    "mx.lds_store"(%tile, %later) : (!tile, !buffer) -> ()
    %next = arith.addi %stage, %c1 : index
    scf.yield %next : index
  }
  return
}

// CHECK-LABEL: func @the_ring_must_move_by_one_slot
// CHECK: mx.lds_store
func.func @the_ring_must_move_by_one_slot(%x: !array, %n: index) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  %stages = scf.for %k = %c0 to %n step %n iter_args(%stage = %c0) -> index {
    %tile = "mx.load"(%x, %k, %c0) {edges = ["any", "none"]} : (!array, index, index) -> !tile
    %later = "mx.lds_slot"(%ring, %stage) {ahead = 1} : (!buffer, index) -> !buffer
    "mx.lds_store"(%tile, %later) : (!tile, !buffer) -> ()
    %next = arith.addi %stage, %c2 : index
    scf.yield %next : index
  }
  return
}
