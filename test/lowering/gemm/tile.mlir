// RUN: mxir-opt %s --split-input-file --mx-tile=target=gfx1201 --canonicalize --cse | FileCheck %s

// The last tile along K goes first, with a mask. The others need none, and the epilogue is fused.
// CHECK: #[[ACC:.+]] = #mx.wmma<{transposed = true, version = 2, waves = [2, 1]}>
// CHECK-LABEL: func @fused
// CHECK-SAME: (%[[A:.+]]: memref<?x?xf16>, %[[B:.+]]: memref<?x?xf16>, %[[D:.+]]: memref<?x?xbf16>)
// CHECK: %[[SUMS:.+]] = scf.for %[[K:.+]] = %c-32 to %[[LAST:.+]] step %c32
// CHECK:   %[[IS_FIRST:.+]] = arith.cmpi eq, %[[K]], %c-32
// CHECK:   scf.if %[[IS_FIRST]]
// CHECK:     "mx.load"(%[[A]], %[[ROW:.+]], %[[LAST]]) {edges = ["any", "zero"]}{{.+}} -> tensor<64x32xf16
// CHECK:     "mx.load"(%[[A]], %[[ROW]], %[[K]]) {edges = ["any", "none"]}
// CHECK:   scf.if %[[IS_FIRST]]
// CHECK:     "mx.load"(%[[B]], %[[LAST]], %[[COLUMN:.+]]) {edges = ["zero", "any"]}{{.+}} -> tensor<32x16xf16
// CHECK:     "mx.load"(%[[B]], %[[K]], %[[COLUMN]]) {edges = ["none", "any"]}
// CHECK:   "mx.dot"
// CHECK: } {mx.prefetch}
// CHECK: %[[ROUNDED:.+]] = arith.truncf %[[SUMS]] : tensor<64x16xf32, #[[ACC]]>
// CHECK: "mx.store"(%[[ROUNDED]], %[[D]], %[[ROW]], %[[COLUMN]])
func.func @fused(%a: memref<?x?xf16>, %b: memref<?x?xf16>, %d: memref<?x?xbf16>)
    attributes {mx.schedule = #mx.schedule<{tile = [64, 16, 32], waves = [2, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xf16>) -> tensor<?x?xf16>
  %y = "mx.read"(%b) : (memref<?x?xf16>) -> tensor<?x?xf16>
  %product = "mx.matmul"(%x, %y) : (tensor<?x?xf16>, tensor<?x?xf16>) -> tensor<?x?xf32>
  %rounded = arith.truncf %product : tensor<?x?xf32> to tensor<?x?xbf16>
  "mx.write"(%rounded, %d) : (tensor<?x?xbf16>, memref<?x?xbf16>) -> ()
  return
}

// -----

// A type that the chip cannot multiply is widened before its way through LDS.
// CHECK-LABEL: func @widened
// CHECK: %[[LOADED:.+]] = "mx.load"
// CHECK: %[[WIDE:.+]] = arith.extf %[[LOADED]] : tensor<16x32xf8E4M3FNUZ, #{{.+}}> to tensor<16x32xf16,
// CHECK: scf.yield %[[WIDE]]
// CHECK: "mx.convert_layout"
func.func @widened(%a: memref<?x?xf8E4M3FNUZ>, %d: memref<?x?xf32>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 32], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xf8E4M3FNUZ>) -> tensor<?x?xf8E4M3FNUZ>
  %product = "mx.matmul"(%x, %x) : (tensor<?x?xf8E4M3FNUZ>, tensor<?x?xf8E4M3FNUZ>) -> tensor<?x?xf32>
  "mx.write"(%product, %d) : (tensor<?x?xf32>, memref<?x?xf32>) -> ()
  return
}

// -----

// With no matrix instruction for it at all, the dot gets a blocked encoding.
// CHECK-LABEL: func @vector
// CHECK: "mx.dot"{{.+}} -> tensor<16x16xf64, #blocked
func.func @vector(%a: memref<?x?xf64>, %d: memref<?x?xf64>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xf64>) -> tensor<?x?xf64>
  %product = "mx.matmul"(%x, %x) : (tensor<?x?xf64>, tensor<?x?xf64>) -> tensor<?x?xf64>
  "mx.write"(%product, %d) : (tensor<?x?xf64>, memref<?x?xf64>) -> ()
  return
}

// -----

// A side of three times a power of two makes three pieces, which share the other operand.
// CHECK-LABEL: func @pieces
// CHECK-SAME: (%[[A:.+]]: memref<?x?xf16>, %[[B:.+]]: memref<?x?xf16>, %[[D:.+]]: memref<?x?xf32>)
// CHECK: %[[TOTALS:.+]]:3 = scf.for
// CHECK-COUNT-3: "mx.load"(%[[A]], {{.+}} {edges = ["any", "none"]}{{.+}} -> tensor<16x32xf16
// CHECK: %[[LOADED:.+]] = scf.if
// CHECK-NEXT: "mx.load"(%[[B]],
// CHECK: %[[SHARED:.+]] = "mx.convert_layout"(%[[LOADED]])
// CHECK-COUNT-3: "mx.dot"(%{{.+}}, %[[SHARED]],
// CHECK: "mx.store"(%[[TOTALS]]#2, %[[D]],
func.func @pieces(%a: memref<?x?xf16>, %b: memref<?x?xf16>, %d: memref<?x?xf32>)
    attributes {mx.schedule = #mx.schedule<{tile = [48, 16, 32], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xf16>) -> tensor<?x?xf16>
  %y = "mx.read"(%b) : (memref<?x?xf16>) -> tensor<?x?xf16>
  %product = "mx.matmul"(%x, %y) : (tensor<?x?xf16>, tensor<?x?xf16>) -> tensor<?x?xf32>
  "mx.write"(%product, %d) : (tensor<?x?xf32>, memref<?x?xf32>) -> ()
  return
}
