// RUN: mxir-opt %s --mx-place-barriers | FileCheck %s --implicit-check-not=mx.barrier

!tile = tensor<32xi32, #mx.blocked<{per_lane = [1], lanes = [32], waves = [1], order = [0]}>>
!buffer = memref<64xi32, #mx.shared<{order = [0]}>>

// CHECK-LABEL: func @one_barrier_serves_two_buffers
// CHECK-COUNT-2: mx.lds_store
// CHECK-NEXT: mx.barrier
// CHECK-COUNT-2: mx.lds_load
func.func @one_barrier_serves_two_buffers(%x: !tile) {
  %first = "mx.lds_alloc"() : () -> !buffer
  %second = "mx.lds_alloc"() : () -> !buffer
  "mx.lds_store"(%x, %first) : (!tile, !buffer) -> ()
  "mx.lds_store"(%x, %second) : (!tile, !buffer) -> ()
  %y = "mx.lds_load"(%first) : (!buffer) -> !tile
  %z = "mx.lds_load"(%second) : (!buffer) -> !tile
  return
}

// CHECK-LABEL: func @separate_parts_need_none
func.func @separate_parts_need_none(%x: !tile) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  "mx.lds_store"(%x, %buffer) : (!tile, !buffer) -> ()
  %y = "mx.lds_load"(%buffer) {at = [32]} : (!buffer) -> !tile
  return
}

// CHECK-LABEL: func @the_next_iteration_overwrites
// CHECK: scf.for
// CHECK-NEXT: mx.barrier
// CHECK-NEXT: mx.lds_store
// CHECK-NEXT: mx.barrier
// CHECK-NEXT: mx.lds_load
func.func @the_next_iteration_overwrites(%x: !tile, %n: index) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  scf.for %i = %n to %n step %n {
    "mx.lds_store"(%x, %buffer) : (!tile, !buffer) -> ()
    %y = "mx.lds_load"(%buffer) : (!buffer) -> !tile
  }
  return
}

// CHECK-LABEL: func @a_barrier_that_may_be_skipped_does_not_count
// CHECK: scf.if
// CHECK-NEXT: mx.barrier
// CHECK-NEXT: }
// CHECK-NEXT: mx.barrier
func.func @a_barrier_that_may_be_skipped_does_not_count(%x: !tile, %sometimes: i1) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  "mx.lds_store"(%x, %buffer) : (!tile, !buffer) -> ()
  scf.if %sometimes {
    "mx.barrier"() : () -> ()
  }
  %y = "mx.lds_load"(%buffer) : (!buffer) -> !tile
  return
}

// CHECK-LABEL: func @a_ring_needs_one_in_an_iteration
// CHECK: scf.for
// CHECK-COUNT-2: mx.lds_slot
// CHECK-NEXT: mx.barrier
// CHECK-NEXT: mx.lds_load
// CHECK-NEXT: mx.lds_store
func.func @a_ring_needs_one_in_an_iteration(%x: !tile, %n: index) {
  %ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  scf.for %stage = %n to %n step %n {
    %own = "mx.lds_slot"(%ring, %stage) {ahead = 0} : (!buffer, index) -> !buffer
    %next = "mx.lds_slot"(%ring, %stage) {ahead = 1} : (!buffer, index) -> !buffer
    %y = "mx.lds_load"(%own) : (!buffer) -> !tile
    "mx.lds_store"(%x, %next) : (!tile, !buffer) -> ()
  }
  return
}

// CHECK-LABEL: func @slots_of_different_stages_may_be_one
// CHECK: mx.lds_load
// CHECK-NEXT: mx.barrier
func.func @slots_of_different_stages_may_be_one(%x: !tile, %stage: index, %other: index) {
  %ring = "mx.lds_alloc"() {slots = 2} : () -> !buffer
  %first = "mx.lds_slot"(%ring, %stage) {ahead = 0} : (!buffer, index) -> !buffer
  %second = "mx.lds_slot"(%ring, %other) {ahead = 1} : (!buffer, index) -> !buffer
  %y = "mx.lds_load"(%first) : (!buffer) -> !tile
  "mx.lds_store"(%x, %second) : (!tile, !buffer) -> ()
  return
}

// CHECK-LABEL: func @a_barrier_before_the_wait_does_not_serve_a_copy
// CHECK: mx.barrier
// CHECK-NEXT: mx.lds_wait
// CHECK-NEXT: mx.barrier
// CHECK-NEXT: mx.lds_load
func.func @a_barrier_before_the_wait_does_not_serve_a_copy(%x: memref<?xi32>, %i: index) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  "mx.lds_copy"(%buffer, %x, %i) : (!buffer, memref<?xi32>, index) -> ()
  "mx.barrier"() : () -> ()
  "mx.lds_wait"() : () -> ()
  %y = "mx.lds_load"(%buffer) : (!buffer) -> !tile
  return
}

// CHECK-LABEL: func @in_a_loop_without_stores_it_orders_only_lds
// CHECK: "mx.barrier"() {lds_only = true}
// CHECK-NEXT: mx.lds_store
func.func @in_a_loop_without_stores_it_orders_only_lds(%x: !tile, %n: index) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  scf.for %i = %n to %n step %n {
    "mx.lds_store"(%x, %buffer) : (!tile, !buffer) -> ()
  }
  return
}

// CHECK-LABEL: func @a_store_waits_for_every_waves_load_of_a_scalar
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.store %{{.+}}, %arg1
// CHECK-NEXT: mx.barrier
// CHECK-NEXT: memref.store %{{.+}}, %arg0
// CHECK-NEXT: memref.store
func.func @a_store_waits_for_every_waves_load_of_a_scalar(%x: memref<?xi32>, %y: memref<?xi32>, %i: index, %j: index) {
  %old = memref.load %x[%i] : memref<?xi32>
  memref.store %old, %y[%i] : memref<?xi32>
  memref.store %old, %x[%j] : memref<?xi32>
  memref.store %old, %x[%i] : memref<?xi32>
  return
}
