// RUN: mxir-opt %s --split-input-file --mx-choose-layouts=target=gfx1201 | FileCheck %s

!rows = memref<?x?xf16, strided<[?, 1]>, #mx.global<{align = 16, multiple = 8, compact = true}>>
!half = tensor<64x64xf16>
!single = tensor<64x64xf32>

// CHECK-DAG: #[[ACC:.+]] = #mx.wmma<{transposed = true, version = 2, waves = [2, 2]}>
// CHECK-DAG: #[[ROWS:.+]] = #mx.blocked<{lanes = [4, 8], order = [1, 0], per_lane = [1, 8], waves = [4, 1]}>
// CHECK-LABEL: func @an_operand_is_loaded_wide_and_converted_once
// CHECK-SAME: mx.waves = 4
// CHECK: %[[A:.+]] = "mx.load"{{.+}} -> tensor<64x64xf16, #[[ROWS]]>
// CHECK-NEXT: %[[OPERAND:.+]] = "mx.convert_layout"(%[[A]])
// CHECK: scf.for {{.+}} -> (tensor<64x64xf32, #[[ACC]]>)
// CHECK-NEXT: "mx.dot"(%[[OPERAND]],
func.func @an_operand_is_loaded_wide_and_converted_once(%x: !rows, %i: index, %c: !single) -> !single {
  %a = "mx.load"(%x, %i, %i) : (!rows, index, index) -> !half
  %ones = arith.constant dense<1.0> : !half
  %sum = scf.for %k = %i to %i step %i iter_args(%acc = %c) -> !single {
    %d = "mx.dot"(%a, %ones, %acc) : (!half, !half, !single) -> !single
    scf.yield %d : !single
  }
  return %sum : !single
}

// -----

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>

// CHECK: #[[ACC:.+]] = #mx.wmma<{transposed = true, version = 2, waves = [4, 1]}>
// CHECK-LABEL: func @chained_dots_keep_each_row_to_a_wave
// CHECK: "mx.reduce"{{.+}} -> tensor<64x1xf32, #[[ACC]]>
// CHECK: %[[P:.+]] = arith.truncf {{.+}} to tensor<64x64xf16, #[[ACC]]>
// CHECK-NEXT: %[[OPERAND:.+]] = "mx.convert_layout"(%[[P]])
// CHECK-NEXT: "mx.dot"(%[[OPERAND]], {{.+}} -> tensor<64x64xf32, #[[ACC]]>
func.func @chained_dots_keep_each_row_to_a_wave(%c: !single, %e: !single) -> (!single, tensor<64x1xf32>) {
  %ones = arith.constant dense<1.0> : !half
  %s = "mx.dot"(%ones, %ones, %c) : (!half, !half, !single) -> !single
  %peak = "mx.reduce"(%s) {axis = 1, kind = "max"} : (!single) -> tensor<64x1xf32>
  %p = arith.truncf %s : !single to !half
  %o = "mx.dot"(%p, %ones, %e) : (!half, !half, !single) -> !single
  return %o, %peak : !single, tensor<64x1xf32>
}

// -----

!rows = memref<?x?xi32, strided<[?, 1]>>
!columns = memref<?x?xi32, strided<[1, ?]>>
!tile = tensor<32x32xi32>

// CHECK-LABEL: func @an_iota_is_made_again_for_each_user
// CHECK-NEXT: %[[FIRST:.+]] = "mx.iota"
// CHECK-NEXT: %[[SECOND:.+]] = "mx.iota"
// CHECK-NEXT: "mx.store"(%[[SECOND]],
// CHECK-NEXT: "mx.store"(%[[FIRST]],
func.func @an_iota_is_made_again_for_each_user(%x: !rows, %y: !columns, %i: index) {
  %iota = "mx.iota"() {axis = 0} : () -> !tile
  "mx.store"(%iota, %x, %i, %i) : (!tile, !rows, index, index) -> ()
  "mx.store"(%iota, %y, %i, %i) : (!tile, !columns, index, index) -> ()
  return
}

// -----

#given = #mx.wmma<{transposed = false, version = 2, waves = [1, 2]}>

// CHECK: #[[LINEAR:.+]] = #mx.linear<{lanes = {{\[\[}}1, 0], [2, 0], [4, 0], [8, 0], [0, 8]],
// CHECK-LABEL: func @a_given_encoding_is_handed_on
// CHECK-SAME: mx.waves = 2
// CHECK-NEXT: "mx.transpose"(%arg0) {{.+}} -> tensor<32x16xf32, #[[LINEAR]]>
func.func @a_given_encoding_is_handed_on(%x: tensor<16x32xf32, #given>) -> tensor<32x16xf32> {
  %open = "mx.convert_layout"(%x) : (tensor<16x32xf32, #given>) -> tensor<16x32xf32>
  %t = "mx.transpose"(%open) : (tensor<16x32xf32>) -> tensor<32x16xf32>
  return %t : tensor<32x16xf32>
}

// -----

// CHECK-LABEL: func @the_graph_level_is_left_alone
// CHECK-NEXT: "mx.read"{{.+}} -> tensor<64x64xf32>
func.func @the_graph_level_is_left_alone(%x: memref<64x64xf32>) {
  %whole = "mx.read"(%x) : (memref<64x64xf32>) -> tensor<64x64xf32>
  "mx.write"(%whole, %x) : (tensor<64x64xf32>, memref<64x64xf32>) -> ()
  return
}
