// RUN: mxir-opt %s --mx-prefetch --split-input-file --verify-diagnostics | FileCheck %s

#blocked = #mx.blocked<{per_lane = [1], lanes = [32], waves = [1], order = [0]}>
!tile = tensor<32xi32, #blocked>
!array = memref<?xi32>
!buffer = memref<32xi32, #mx.shared<{order = [0]}>>

// CHECK-LABEL: func @one_trip_ahead
// CHECK-SAME: (%[[X:.+]]: memref<?xi32>, %[[START:.+]]: index, %[[STOP:.+]]: index, %[[STEP:.+]]: index)
// CHECK: %[[HAS_FIRST:.+]] = arith.cmpi slt, %[[START]], %[[STOP]]
// CHECK: %[[X_FIRST:.+]] = "mx.guard"(%[[X]], %[[HAS_FIRST]])
// CHECK: %[[FIRST:.+]] = "mx.load"(%[[X_FIRST]], %[[START]])
// CHECK: scf.for %[[K:.+]] = {{.+}} iter_args(%[[TILE:.+]] = %[[FIRST]])
// CHECK-NEXT: "mx.lds_store"(%[[TILE]],
// CHECK-NEXT: %[[NEXT_K:.+]] = arith.addi %[[K]], %[[STEP]]
// CHECK-NEXT: %[[HAS_NEXT:.+]] = arith.cmpi slt, %[[NEXT_K]], %[[STOP]]
// CHECK-NEXT: %[[X_NEXT:.+]] = "mx.guard"(%[[X]], %[[HAS_NEXT]])
// CHECK-NEXT: %[[NEXT:.+]] = "mx.load"(%[[X_NEXT]], %[[NEXT_K]])
// CHECK-NEXT: scf.yield %[[NEXT]]
// CHECK-NOT: mx.prefetch
func.func @one_trip_ahead(%x: !array, %start: index, %stop: index, %step: index) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  scf.for %k = %start to %stop step %step {
    %tile = "mx.load"(%x, %k) : (!array, index) -> !tile
    "mx.lds_store"(%tile, %buffer) : (!tile, !buffer) -> ()
  } {mx.prefetch}
  return
}

// CHECK-LABEL: func @an_address_from_the_trip_before_cannot_be_known_early
// CHECK-NEXT: scf.for
// CHECK-NEXT: "mx.load"
func.func @an_address_from_the_trip_before_cannot_be_known_early(%x: !array, %n: index) {
  %last = scf.for %k = %n to %n step %n iter_args(%place = %n) -> index {
    %tile = "mx.load"(%x, %place) : (!array, index) -> !tile
    scf.yield %k : index
  } {mx.prefetch}
  return
}

// -----

!tile = tensor<32xi32, #mx.blocked<{per_lane = [1], lanes = [32], waves = [1], order = [0]}>>

func.func @stores(%x: memref<?xi32>, %n: index) {
  scf.for %k = %n to %n step %n {
    %tile = "mx.load"(%x, %k) : (memref<?xi32>, index) -> !tile
    // expected-error @+1 {{could write what a loop with mx.prefetch loads early}}
    "mx.store"(%tile, %x, %n) : (!tile, memref<?xi32>, index) -> ()
  } {mx.prefetch}
  return
}
