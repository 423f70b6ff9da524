// RUN: mxir-opt %s | mxir-opt | FileCheck %s

// CHECK-DAG: #[[GLOBAL:.+]] = #mx.global<{align = 4, compact = true, multiple = 8}>
// CHECK-DAG: #[[SHARED:.+]] = #mx.shared<{order = [1, 0], padding = {{\[\[}}32, 8]], swizzle = [0, 8]}>
// CHECK-DAG: #[[BLOCKED:.+]] = #mx.blocked<{lanes = [8, 4], order = [1, 0], per_lane = [1, 8], waves = [2, 1]}>
// CHECK-DAG: #[[ACC:.+]] = #mx.wmma<{instr_shape = [16, 16, 16], transposed = true, version = 2, waves = [2, 1]}>
// CHECK-DAG: #[[LHS:.+]] = #mx.dot_operand<{index = 0, k_width = 16, parent = #[[ACC]]}>
// CHECK-DAG: #[[SCHEDULE:.+]] = #mx.schedule<{split_k = 4, tile = [64, 64, 32], waves = [2, 2]}>
// CHECK-DAG: #[[MFMA:.+]] = #mx.mfma<{sum_bits = 64, version = 3, waves = [1, 2]}>
// CHECK-DAG: #[[MMA:.+]] = #mx.mma<{transposed = true, version = 2, waves = [1, 4]}>
#global = #mx.global<{align = 4, multiple = 8, compact = true}>
#shared = #mx.shared<{order = [1, 0], padding = [[32, 8]], swizzle = [0, 8]}>
#blocked = #mx.blocked<{per_lane = [1, 8], lanes = [8, 4], waves = [2, 1], order = [1, 0]}>
#acc = #mx.wmma<{version = 2, waves = [2, 1], transposed = true, instr_shape = [16, 16, 16]}>
#lhs = #mx.dot_operand<{index = 0, parent = #acc, k_width = 16}>
#rhs = #mx.dot_operand<{index = 1, parent = #acc, k_width = 16}>
!array = memref<?x?xf16, #global>
!buffer = memref<32x32xf16, #shared>
!loaded = tensor<32x32xf16, #blocked>
!acc = tensor<32x32xf32, #acc>

// CHECK-LABEL: func @graph
// CHECK-SAME: mx.schedule = #[[SCHEDULE]]
// CHECK: %[[A:.+]] = "mx.read"
// CHECK: %[[PARTS:.+]] = "mx.matmul"(%[[A]], %[[A]])
// CHECK: %[[SUM:.+]] = "mx.reduce"(%[[PARTS]]) {axis = 0 : i64, kind = "add"}
// CHECK: "mx.write"(%[[SUM]],
func.func @graph(%x: !array, %y: memref<?x?xf32>)
    attributes {mx.schedule = #mx.schedule<{tile = [64, 64, 32], waves = [2, 2], split_k = 4}>} {
  %a = "mx.read"(%x) : (!array) -> tensor<?x?xf16>
  %parts = "mx.matmul"(%a, %a) : (tensor<?x?xf16>, tensor<?x?xf16>) -> tensor<4x?x?xf32>
  %sum = "mx.reduce"(%parts) {axis = 0, kind = "add"} : (tensor<4x?x?xf32>) -> tensor<?x?xf32>
  "mx.write"(%sum, %y) : (tensor<?x?xf32>, memref<?x?xf32>) -> ()
  return
}

// CHECK-LABEL: func @tiles
// CHECK: %[[BUFFER:.+]] = "mx.lds_alloc"() : () -> memref<32x32xf16, #[[SHARED]]>
// CHECK: %[[GUARDED:.+]] = "mx.guard"{{.+}} -> memref<?x?xf16, #[[GLOBAL]]>
// CHECK: %[[LOADED:.+]] = "mx.load"(%[[GUARDED]],{{.+}} {edges = ["any", "none"]}{{.+}} -> tensor<32x32xf16, #[[BLOCKED]]>
// CHECK: "mx.lds_store"(%[[LOADED]], %[[BUFFER]])
// CHECK: "mx.barrier"
// CHECK: %[[A:.+]] = "mx.lds_load"(%[[BUFFER]]) {at = [0, 0]}{{.+}} -> tensor<32x32xf16, #[[LHS]]>
// CHECK: %[[B:.+]] = "mx.convert_layout"(%[[LOADED]])
// CHECK: %[[C:.+]] = "mx.broadcast"
// CHECK: %[[D:.+]] = "mx.dot"(%[[A]], %[[B]], %[[C]])
// CHECK: %[[TOP:.+]] = "mx.reduce"(%[[D]]) {axis = 1 : i64, kind = "max"}
// CHECK: "mx.store"(%[[TOP]],
func.func @tiles(%x: !array, %y: memref<?x?xf32>, %i: index, %on: i1, %start: f32) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  %guarded = "mx.guard"(%x, %on) : (!array, i1) -> !array
  %loaded = "mx.load"(%guarded, %i, %i) {edges = ["any", "none"]} : (!array, index, index) -> !loaded
  "mx.lds_store"(%loaded, %buffer) : (!loaded, !buffer) -> ()
  "mx.barrier"() : () -> ()
  %a = "mx.lds_load"(%buffer) {at = [0, 0]} : (!buffer) -> tensor<32x32xf16, #lhs>
  %b = "mx.convert_layout"(%loaded) : (!loaded) -> tensor<32x32xf16, #rhs>
  %c = "mx.broadcast"(%start) : (f32) -> !acc
  %d = "mx.dot"(%a, %b, %c) : (tensor<32x32xf16, #lhs>, tensor<32x32xf16, #rhs>, !acc) -> !acc
  %top = "mx.reduce"(%d) {axis = 1, kind = "max"} : (!acc) -> tensor<32x1xf32, #acc>
  "mx.store"(%top, %y, %i, %i) : (tensor<32x1xf32, #acc>, memref<?x?xf32>, index, index) -> ()
  return
}

// CHECK-LABEL: func @accumulators
// CHECK-SAME: tensor<16x32xf64, #[[MFMA]]>, {{.+}} tensor<32x64xf32, #[[MMA]]>
func.func @accumulators(%x: tensor<16x32xf64, #mx.mfma<{version = 3, waves = [1, 2], sum_bits = 64}>>,
                %y: tensor<32x64xf32, #mx.mma<{version = 2, waves = [1, 4], transposed = true}>>) {
  return
}

// CHECK-LABEL: func @ring
// CHECK: %[[RING:.+]] = "mx.lds_alloc"() {slots = 3 : i64}
// CHECK: scf.for %[[STAGE:.+]] =
// CHECK: %[[SLOT:.+]] = "mx.lds_slot"(%[[RING]], %[[STAGE]]) {ahead = 2 : i64}
// CHECK: "mx.lds_copy"(%[[SLOT]], {{.+}} {edges = ["any", "none"]}
// CHECK: "mx.lds_wait"() {pending = 1 : i64}
// CHECK: } {mx.lds_buffers = 3 : i64}
func.func @ring(%x: !array, %i: index) {
  %ring = "mx.lds_alloc"() {slots = 3} : () -> !buffer
  scf.for %stage = %i to %i step %i {
    %slot = "mx.lds_slot"(%ring, %stage) {ahead = 2} : (!buffer, index) -> !buffer
    "mx.lds_copy"(%slot, %x, %i, %i) {edges = ["any", "none"]} : (!buffer, !array, index, index) -> ()
    "mx.lds_wait"() {pending = 1} : () -> ()
  } {mx.lds_buffers = 3}
  return
}

// CHECK-LABEL: func @indexing
// CHECK: %[[MASKED:.+]] = "mx.guard"{{.+}} tensor<8x8xi1>)
// CHECK: %[[ROWS:.+]] = "mx.gather"(%[[MASKED]], {{.+}} {edges = ["zero", "none"]}
// CHECK: %[[COLUMNS:.+]] = "mx.transpose"(%[[ROWS]])
// CHECK: %[[PREVIOUS:.+]] = "mx.scatter"(%[[COLUMNS]], {{.+}} {atomic = "add"}
// CHECK: "mx.print"(%[[PREVIOUS]]) {label = "before"}
// CHECK: "mx.assert"({{.+}}) {msg = "all"}
!floats = memref<?x?xf32>
!open = tensor<8x8xf32>
func.func @indexing(%x: !floats, %mask: tensor<8x8xi1>, %numbers: tensor<8x1xi32>, %i: i32) {
  %masked = "mx.guard"(%x, %mask) : (!floats, tensor<8x8xi1>) -> !floats
  %rows = "mx.gather"(%masked, %numbers, %i) {edges = ["zero", "none"]} : (!floats, tensor<8x1xi32>, i32) -> !open
  %columns = "mx.transpose"(%rows) : (!open) -> !open
  %previous = "mx.scatter"(%columns, %x, %numbers, %i) {atomic = "add"} : (!open, !floats, tensor<8x1xi32>, i32) -> !open
  "mx.print"(%previous) {label = "before"} : (!open) -> ()
  "mx.assert"(%mask) {msg = "all"} : (tensor<8x8xi1>) -> ()
  return
}
