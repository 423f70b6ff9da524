// RUN: mxir-opt %s --verify-diagnostics

#rows = #mx.blocked<{per_lane = [1, 2], lanes = [8, 4], waves = [1, 1], order = [1, 0]}>
#other = #mx.blocked<{per_lane = [1, 1], lanes = [4, 8], waves = [1, 1], order = [1, 0]}>
#lhs = #mx.dot_operand<{index = 0, parent = #mx.wmma<{version = 2, waves = [1, 1]}>}>
!tile = tensor<8x8xf32, #rows>
!mask = tensor<8x8xi1, #rows>
!rows = tensor<8x1xi32, #rows>
!array = memref<?x?xf32>

func.func @guard_type(%x: !array, %t: !tile) {
  // expected-error @+1 {{needs an i1, or a tile of them, not tensor<8x8xf32}}
  %m = "mx.guard"(%x, %t) : (!array, !tile) -> !array
  return
}

func.func @mask_on_a_scalar(%x: !array, %mask: !mask, %i: index) {
  // expected-error @+1 {{only loads and stores of tiles take, not memref.load}}
  %m = "mx.guard"(%x, %mask) : (!array, !mask) -> !array
  %y = memref.load %m[%i, %i] : !array
  return
}

func.func @mask_shape(%x: !array, %mask: tensor<8x1xi1, #rows>, %i: index) {
  %m = "mx.guard"(%x, %mask) : (!array, tensor<8x1xi1, #rows>) -> !array
  // expected-error @+1 {{has a 8x1 mask on a 8x8 tile}}
  %y = "mx.load"(%m, %i, %i) : (!array, index, index) -> !tile
  return
}

func.func @mask_encoding(%x: !array, %mask: tensor<8x8xi1, #other>, %i: index) {
  %m = "mx.guard"(%x, %mask) : (!array, tensor<8x8xi1, #other>) -> !array
  // expected-error-re @+1 {{mixes encodings, #mx.blocked<{{.+}}per_lane = [1, 2]{{.+}}#mx.blocked<{{.+}}per_lane = [1, 1]}}
  %y = "mx.load"(%m, %i, %i) : (!array, index, index) -> !tile
  return
}

func.func @mask_layout(%x: memref<?x?xi4>, %mask: tensor<16x32xi1, #lhs>, %i: index) {
  %m = "mx.guard"(%x, %mask) : (memref<?x?xi4>, tensor<16x32xi1, #lhs>) -> memref<?x?xi4>
  // expected-error @+1 {{needs one layout for}}
  %y = "mx.load"(%m, %i, %i) : (memref<?x?xi4>, index, index) -> tensor<16x32xi4, #lhs>
  return
}

func.func @gather_columns(%x: !array, %rows: !rows, %f: f32) {
  // expected-error @+1 {{needs its columns to be an index, or a tile like its rows, not f32}}
  %y = "mx.gather"(%x, %rows, %f) : (!array, !rows, f32) -> !tile
  return
}

func.func @gather_rows(%x: !array, %rows: tensor<8x8xi32, #rows>, %i: index) {
  // expected-error @+1 {{an i32 for each of its rows in a tile of one column; it has 8x8 and 8x8xi32}}
  %y = "mx.gather"(%x, %rows, %i) : (!array, tensor<8x8xi32, #rows>, index) -> !tile
  return
}

func.func @gather_edges(%x: !array, %at: tensor<8x8xi32, #rows>) {
  // expected-error @+1 {{checks each element's indices, so it takes no edges}}
  %y = "mx.gather"(%x, %at, %at) {edges = ["any", "any"]} : (!array, tensor<8x8xi32, #rows>, tensor<8x8xi32, #rows>) -> !tile
  return
}

func.func @scatter_batch(%t: !tile, %x: memref<?x?x?xf32>, %rows: !rows, %i: index) {
  // expected-error @+1 {{needs a matrix, and an index for each axis before its last two}}
  "mx.scatter"(%t, %x, %rows, %i) : (!tile, memref<?x?x?xf32>, !rows, index) -> ()
  return
}

func.func @scatter_encoding(%t: !tile, %x: !array, %rows: tensor<8x1xi32, #other>, %i: index) {
  // expected-error-re @+1 {{mixes encodings, #mx.blocked<{{.+}}per_lane = [1, 2]{{.+}}#mx.blocked<{{.+}}per_lane = [1, 1]}}
  "mx.scatter"(%t, %x, %rows, %i) : (!tile, !array, tensor<8x1xi32, #other>, index) -> ()
  return
}

func.func @atomic_kind(%t: !tile, %x: !array, %i: index) {
  // expected-error @+1 {{has the atomic 'xor'; choose from add, min, max}}
  "mx.store"(%t, %x, %i, %i) {atomic = "xor"} : (!tile, !array, index, index) -> ()
  return
}

func.func @atomic_element(%t: tensor<8x8xf16, #rows>, %x: memref<?x?xf16>, %i: index) {
  // expected-error @+1 {{cannot update f16 atomically; use i32, i64, f32 or f64}}
  "mx.store"(%t, %x, %i, %i) {atomic = "add"} : (tensor<8x8xf16, #rows>, memref<?x?xf16>, index, index) -> ()
  return
}

func.func @plain_result(%t: !tile, %x: !array, %i: index) {
  // expected-error @+1 {{has a result, which only an atomic one can give}}
  %y = "mx.store"(%t, %x, %i, %i) : (!tile, !array, index, index) -> !tile
  return
}

func.func @transpose_shape(%t: tensor<8x4xf32>) {
  // expected-error @+1 {{cannot turn 8x4 into 8x4}}
  %y = "mx.transpose"(%t) : (tensor<8x4xf32>) -> tensor<8x4xf32>
  return
}

func.func @transpose_encoding(%t: !tile) {
  // expected-error-re @+1 {{moves no element between lanes, so #mx.blocked<{{.+}}per_lane = [1, 2]{{.+}}#mx.blocked<{{.+}}per_lane = [1, 1]}}
  %y = "mx.transpose"(%t) : (!tile) -> tensor<8x8xf32, #other>
  return
}

func.func @broadcast_encoding(%t: !rows) {
  // expected-error-re @+1 {{cannot change the encoding, #mx.blocked<{{.+}}per_lane = [1, 2]{{.+}}#mx.blocked<{{.+}}per_lane = [1, 1]}}
  %y = "mx.broadcast"(%t) : (!rows) -> tensor<8x8xi32, #other>
  return
}

func.func @reduce_encoding(%t: !tile) {
  // expected-error-re @+1 {{in the encoding of its operand, #mx.blocked<{{.+}}per_lane = [1, 2]{{.+}}#mx.blocked<{{.+}}per_lane = [1, 1]}}
  %y = "mx.reduce"(%t) {axis = 1, kind = "minnum"} : (!tile) -> tensor<8x1xf32, #other>
  return
}

func.func @extract(%t: !tile, %i: index) {
  // expected-error @+1 {{needs a tile of one element, not 8x8}}
  %y = tensor.extract %t[%i, %i] : !tile
  return
}

func.func @print(%x: !array) {
  // expected-error @+1 {{prints a tile or a scalar, not memref<?x?xf32>}}
  "mx.print"(%x) {label = "x"} : (!array) -> ()
  return
}

func.func @assert(%t: !tile) {
  // expected-error @+1 {{needs a tile of i1, not of f32}}
  "mx.assert"(%t) {msg = ""} : (!tile) -> ()
  return
}

func.func @view_of_lds() {
  %buffer = "mx.lds_alloc"() : () -> memref<8xf32, #mx.shared<{order = [0]}>>
  // expected-error @+1 {{cannot pass an LDS buffer on}}
  %view = memref.cast %buffer : memref<8xf32, #mx.shared<{order = [0]}>> to memref<8xf32, #mx.shared<{order = [0]}>>
  return
}

func.func @barrier_flag() {
  // expected-error @+1 {{needs 'lds_only' to be true or false}}
  "mx.barrier"() {lds_only = 1} : () -> ()
  return
}
