// RUN: mxir-opt %s | mxir-opt --mx-tile=target=gfx1201 | FileCheck %s

!batch = memref<?x?x?xf16>
!order = memref<?x?x?xi32, strided<[0, 1, 0]>>
!f16 = tensor<?x?x?xf16>
!f32 = tensor<?x?x?xf32>

// CHECK-LABEL: func @the_loop_gathers_rows_whose_numbers_are_loaded_before_it
// CHECK: "mx.load"(%arg3,
// CHECK: scf.if
// CHECK: "mx.load"(%arg2,
// CHECK: %[[ROWS:.+]] = "mx.load"(%arg2,
// CHECK: scf.for
// CHECK: "mx.gather"(%arg0, %[[ROWS]], {{.+}} {edges = ["any", "none"]}
// CHECK: %[[MASKED:.+]] = "mx.guard"(%arg4,
// CHECK: "mx.store"(%{{.+}}, %[[MASKED]],
func.func @the_loop_gathers_rows_whose_numbers_are_loaded_before_it(
    %x: !batch, %w: !batch, %order: !order, %ends: memref<?xi32>, %y: memref<?x?xf32>, %clears: i1)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %all = "mx.read"(%x) : (!batch) -> !f16
  %rows = "mx.read"(%order) : (!order) -> tensor<?x?x?xi32>
  %a = "mx.take"(%all, %rows) {axis = -2} : (!f16, tensor<?x?x?xi32>) -> !f16
  %b = "mx.read"(%w) : (!batch) -> !f16
  %products = "mx.matmul"(%a, %b) : (!f16, !f16) -> !f32
  "mx.write_groups"(%products, %y, %ends, %clears) : (!f32, memref<?x?xf32>, memref<?xi32>, i1) -> ()
  return
}

// CHECK-LABEL: func @a_weighted_sum_is_a_loop_around_the_product
// CHECK: scf.for %[[J:[^ ]+]] =
// CHECK: memref.load %arg2[%[[J]]]
// CHECK: scf.for
// CHECK: "mx.dot"
// CHECK: "mx.store"
func.func @a_weighted_sum_is_a_loop_around_the_product(
    %x: !batch, %w: !batch, %choices: memref<?xi64>, %weights: memref<?xf32>, %y: memref<?x?xf16>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %a = "mx.read"(%x) : (!batch) -> !f16
  %b = "mx.read"(%w) : (!batch) -> !f16
  %products = "mx.matmul"(%a, %b) : (!f16, !f16) -> !f32
  "mx.write_chosen"(%products, %y, %choices, %weights) : (!f32, memref<?x?xf16>, memref<?xi64>, memref<?xf32>) -> ()
  return
}
