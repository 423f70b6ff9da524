// RUN: mxir-opt %s --convert-mx-to-rocdl=target=gfx1201 --cse | FileCheck %s

#rows = #mx.blocked<{per_lane = [1, 2], lanes = [8, 4], waves = [1, 1], order = [1, 0]}>
#columns = #mx.blocked<{per_lane = [2, 1], lanes = [4, 8], waves = [1, 1], order = [0, 1]}>
!tile = tensor<8x8xf32, #rows>

// CHECK-LABEL: func @a_transposition_only_renames
// CHECK-NEXT: %[[HELD:.+]] = vector.extract
// CHECK-NEXT: arith.constant
// CHECK-NEXT: vector.insert %[[HELD]]
// CHECK-NEXT: return
func.func @a_transposition_only_renames(%x: !tile) -> tensor<8x8xf32, #columns> {
  %y = "mx.transpose"(%x) : (!tile) -> tensor<8x8xf32, #columns>
  return %y : tensor<8x8xf32, #columns>
}

// CHECK-LABEL: func @a_reduced_tile_becomes_a_uniform_scalar
// CHECK: arith.maxnumf
// CHECK: rocdl.ds_bpermute
// CHECK: arith.maxnumf
// CHECK: rocdl.readfirstlane
func.func @a_reduced_tile_becomes_a_uniform_scalar(%x: tensor<1x8xf32, #rows>) -> f32 {
  %c0 = arith.constant 0 : index
  %peak = "mx.reduce"(%x) {axis = 1, kind = "maxnum"} : (tensor<1x8xf32, #rows>) -> tensor<1x1xf32, #rows>
  %scalar = tensor.extract %peak[%c0, %c0] : tensor<1x1xf32, #rows>
  return %scalar : f32
}

// CHECK-LABEL: func @a_rare_select_takes_its_ops_into_a_branch
// CHECK-NOT: arith.mulf
// CHECK: scf.if
// CHECK: arith.mulf
// CHECK: arith.select
// CHECK: else
func.func @a_rare_select_takes_its_ops_into_a_branch(%x: !tile, %y: !tile) -> !tile {
  %has_grown = arith.cmpf ogt, %y, %x : !tile
  %product = arith.mulf %x, %y : !tile
  %z = arith.select %has_grown, %product, %x {mx.rare} : tensor<8x8xi1, #rows>, !tile
  return %z : !tile
}

// CHECK-LABEL: func @lanes_exchange_a_rare_maximum_only_in_the_branch
// CHECK-NOT: rocdl.ds_bpermute
// CHECK: rocdl.ballot
// CHECK-NOT: rocdl.ds_bpermute
// CHECK: scf.if
// CHECK: rocdl.ds_bpermute
// CHECK: else
!column = tensor<8x1xf32, #rows>
func.func @lanes_exchange_a_rare_maximum_only_in_the_branch(%x: !tile, %old: !column) -> !column {
  %peak = "mx.reduce"(%x) {axis = 1, kind = "maxnum"} : (!tile) -> !column
  %has_grown = arith.cmpf ogt, %peak, %old : !column
  %new = arith.select %has_grown, %peak, %old {mx.rare} : tensor<8x1xi1, #rows>, !column
  return %new : !column
}

// CHECK-LABEL: func @afn_allows_the_bare_instruction
// CHECK-COUNT-2: llvm.call_intrinsic "llvm.amdgcn.exp2"
// CHECK: math.exp2 %{{.+}} : vector<2xf32>
// CHECK: arith.divf {{.+}} fastmath<arcp>
func.func @afn_allows_the_bare_instruction(%x: !tile) -> !tile {
  %fast = math.exp2 %x fastmath<afn> : !tile
  %exact = math.exp2 %x fastmath<nnan> : !tile
  %y = arith.divf %fast, %exact fastmath<arcp> : !tile
  return %y : !tile
}

// CHECK-LABEL: func @prints_and_assertions_become_annotations
// CHECK-SAME: mxir.notes = ["{{.+}}'mx.print' op runs only in the simulator, and is dropped on a GPU
// CHECK-COUNT-2: "llvm.expect"{{.+}}mxir.printed = {element = "f32", number = 0 : i64, shape = [8, 8], text = "x"}
// CHECK-COUNT-2: "llvm.expect"{{.+}}mxir.asserted = {element = "i1", number = 1 : i64, shape = [8, 8], text = "all"}
// CHECK: "llvm.expect"{{.+}}mxir.asserted = {element = "i1", number = 2 : i64, text = "one"}
func.func @prints_and_assertions_become_annotations(%x: !tile, %all: tensor<8x8xi1, #rows>, %one: i1) {
  "mx.print"(%x) {label = "x"} : (!tile) -> ()
  "mx.assert"(%all) {msg = "all"} : (tensor<8x8xi1, #rows>) -> ()
  cf.assert %one, "one"
  return
}
