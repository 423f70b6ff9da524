// RUN: mxir-opt %s --mx-hoist-edge-checks | FileCheck %s

!rows = memref<?x?xf16, strided<[?, 1]>>
!tile = tensor<16x64xf16>

// CHECK-LABEL: func @only_the_first_load_of_a_run_is_checked
// CHECK: scf.while
// CHECK: scf.for %[[K:.+]] = %[[START:[^ ]+]] to
// CHECK-NEXT: %[[IS_FIRST:.+]] = arith.cmpi eq, %[[K]], %[[START]]
// CHECK-NEXT: scf.if %[[IS_FIRST]]
// CHECK-NEXT: "mx.load"{{.+}} {edges = ["zero", "zero"]}
// CHECK: else
// CHECK-NEXT: "mx.load"{{.+}} {edges = ["zero", "none"]}
func.func @only_the_first_load_of_a_run_is_checked(%x: !rows, %i: index, %n: index, %t: !tile) -> !tile {
  %step = arith.constant 64 : index
  %sum = scf.for %k = %i to %n step %step iter_args(%acc = %t) -> !tile {
    %a = "mx.load"(%x, %i, %k) : (!rows, index, index) -> !tile
    %next = arith.addf %acc, %a : !tile
    scf.yield %next : !tile
  } {mx.prefetch}
  return %sum : !tile
}

// CHECK-LABEL: func @an_origin_that_is_not_affine_keeps_its_check
// CHECK-NOT: scf.while
// CHECK: "mx.load"(%arg0, %{{.+}}, %{{.+}}) {edges = ["zero", "none"]}
// CHECK-NOT: "mx.load"
func.func @an_origin_that_is_not_affine_keeps_its_check(%x: memref<?x64xf16>, %n: index, %t: !tile) -> !tile {
  %zero = arith.constant 0 : index
  %step = arith.constant 16 : index
  %sum = scf.for %k = %zero to %n step %step iter_args(%acc = %t) -> !tile {
    %row = arith.muli %k, %k : index
    %a = "mx.load"(%x, %row, %zero) : (memref<?x64xf16>, index, index) -> !tile
    %next = arith.addf %acc, %a : !tile
    scf.yield %next : !tile
  } {mx.prefetch}
  return %sum : !tile
}
