// RUN: mxir-opt %s --convert-mx-to-rocdl=target=gfx1201 --cse | FileCheck %s

#blocked = #mx.blocked<{per_lane = [1, 8], lanes = [8, 4], waves = [1, 1], order = [1, 0]}>
#global = #mx.global<{align = 16, multiple = 8, compact = true}>
!tile = tensor<8x32xf16, #blocked>
!mask = tensor<8x32xi1, #blocked>
!rows = tensor<8x1xi32, #blocked>
!wide = memref<?x?xf16, #global>
!view = memref<?x?xf16, strided<[?, 1], offset: ?>, #global>

// CHECK-LABEL: func @an_i32_is_an_index
// CHECK: rocdl.raw.ptr.buffer.load
func.func @an_i32_is_an_index(%x: !wide, %i: i32) -> !tile {
  %tile = "mx.load"(%x, %i, %i) : (!wide, i32, i32) -> !tile
  return %tile : !tile
}

// CHECK-LABEL: func @any_mask_takes_an_access_for_each_element
// CHECK-COUNT-8: rocdl.raw.ptr.buffer.load {{.+}} : i16
func.func @any_mask_takes_an_access_for_each_element(%x: !wide, %mask: !mask) -> !tile {
  %c0 = arith.constant 0 : index
  %masked = "mx.guard"(%x, %mask) : (!wide, !mask) -> !wide
  %tile = "mx.load"(%masked, %c0, %c0) : (!wide, index, index) -> !tile
  return %tile : !tile
}

// CHECK-LABEL: func @a_mask_of_rows_keeps_a_store_wide
// CHECK: %[[OFFSET:.+]] = arith.select %{{.+}}, %{{.+}}, %c-2147483648_i32
// CHECK: rocdl.raw.ptr.buffer.store %{{.+}}, %{{.+}}, %[[OFFSET]], {{.+}} : vector<4xi32>
func.func @a_mask_of_rows_keeps_a_store_wide(%tile: !tile, %x: !wide, %rows: tensor<8x1xi1, #blocked>) {
  %c0 = arith.constant 0 : index
  %mask = "mx.broadcast"(%rows) : (tensor<8x1xi1, #blocked>) -> !mask
  %masked = "mx.guard"(%x, %mask) : (!wide, !mask) -> !wide
  "mx.store"(%tile, %masked, %c0, %c0) : (!tile, !wide, index, index) -> ()
  return
}

// CHECK-LABEL: func @a_gathered_row_is_checked_and_wide
// CHECK-SAME: (%{{.+}}: !llvm.ptr<1>, %[[HEIGHT:[a-z0-9]+]]: i32,
// CHECK: %[[ROW:.+]] = vector.extract %{{.+}}[0] : i32
// CHECK: arith.cmpi ult, %[[ROW]], %[[HEIGHT]]
// CHECK: rocdl.raw.ptr.buffer.load {{.+}} : vector<4xi32>
func.func @a_gathered_row_is_checked_and_wide(%x: !wide, %rows: !rows) -> !tile {
  %c8 = arith.constant 8 : index
  %tile = "mx.gather"(%x, %rows, %c8) : (!wide, !rows, index) -> !tile
  return %tile : !tile
}

// CHECK-LABEL: func @so_is_a_scattered_one
// CHECK: %[[ROW:.+]] = vector.extract %{{.+}}[0] : i32
// CHECK: arith.cmpi ult, %[[ROW]],
// CHECK: rocdl.raw.ptr.buffer.store {{.+}} : vector<4xi32>
func.func @so_is_a_scattered_one(%tile: !tile, %x: !wide, %rows: !rows) {
  %c8 = arith.constant 8 : index
  "mx.scatter"(%tile, %x, %rows, %c8) : (!tile, !wide, !rows, index) -> ()
  return
}

// CHECK-LABEL: func @a_view_from_any_column_loses_its_promises
// CHECK: arith.minsi
// CHECK-COUNT-8: rocdl.raw.ptr.buffer.store {{.+}} : i16
func.func @a_view_from_any_column_loses_its_promises(%tile: !tile, %x: !wide, %i: index) {
  %c0 = arith.constant 0 : index
  %view = memref.subview %x[0, %i] [%i, %i] [1, 1] : !wide to !view
  "mx.store"(%tile, %view, %c0, %c0) : (!tile, !view, index, index) -> ()
  return
}

// CHECK-LABEL: func @a_transposed_view_of_columns_has_rows
// CHECK: rocdl.raw.ptr.buffer.load {{.+}} : vector<4xi32>
func.func @a_transposed_view_of_columns_has_rows(%x: memref<?x?xf16, strided<[1, ?]>, #global>) -> !tile {
  %c0 = arith.constant 0 : index
  %view = memref.transpose %x (i, j) -> (j, i) : memref<?x?xf16, strided<[1, ?]>, #global> to memref<?x?xf16, strided<[?, 1]>, #global>
  %tile = "mx.load"(%view, %c0, %c0) : (memref<?x?xf16, strided<[?, 1]>, #global>, index, index) -> !tile
  return %tile : !tile
}

// CHECK-LABEL: func @scalars_are_checked
// CHECK-SAME: (%{{.+}}: !llvm.ptr<1>, %[[SIZE:.+]]: i32, %[[I:.+]]: i32)
// CHECK: %[[INSIDE:.+]] = arith.cmpi ult, %[[I]], %[[SIZE]]
// CHECK: scf.if %[[INSIDE]] -> (f32)
// CHECK: llvm.load
// CHECK: scf.if %[[INSIDE]]
// CHECK: llvm.store
func.func @scalars_are_checked(%x: memref<?xf32>, %i: index) {
  %number = memref.load %x[%i] : memref<?xf32>
  memref.store %number, %x[%i] : memref<?xf32>
  return
}

// CHECK-LABEL: func @an_atomic_for_each_element
// CHECK-COUNT-8: llvm.atomicrmw fmax {{.+}} syncscope("agent") monotonic
// CHECK-NOT: rocdl.ds_bpermute
func.func @an_atomic_for_each_element(%tile: tensor<8x32xf32, #blocked>, %x: memref<?x?xf32>, %i: index) {
  "mx.store"(%tile, %x, %i, %i) {atomic = "max"} : (tensor<8x32xf32, #blocked>, memref<?x?xf32>, index, index) -> ()
  return
}

// CHECK-LABEL: func @one_lane_updates_a_scalar_and_tells_the_others
// CHECK: arith.cmpi eq, %{{.+}}, %c0_i32
// CHECK: llvm.atomicrmw add
// CHECK-COUNT-5: rocdl.ds_bpermute
// CHECK: rocdl.readfirstlane
func.func @one_lane_updates_a_scalar_and_tells_the_others(%x: memref<?xi32>, %i: index, %n: i32) -> i32 {
  %previous = memref.atomic_rmw addi %n, %x[%i] : (i32, memref<?xi32>) -> i32
  return %previous : i32
}
