// RUN: mxir-opt %s --split-input-file --convert-linalg-to-mx | FileCheck %s

// CHECK-LABEL: func @accumulates
// CHECK-SAME: (%[[A:.+]]: memref<?x?xf16, strided<[?, 1]>> {mx.name = "a"}, %[[B:.+]]: memref<?x?xf16, strided<[?, 1]>> {mx.name = "b"}, %[[C:.+]]: memref<?x?xf32, strided<[?, 1]>> {mx.name = "d"})
// CHECK-SAME: mx.kernel, mxir.any_target
// CHECK-NEXT: %[[X:.+]] = "mx.read"(%[[A]])
// CHECK-NEXT: %[[Y:.+]] = "mx.read"(%[[B]])
// CHECK-NEXT: %[[PRODUCT:.+]] = "mx.matmul"(%[[X]], %[[Y]]) {{.*}} -> tensor<?x?xf32>
// CHECK-NEXT: %[[OLD:.+]] = "mx.read"(%[[C]])
// CHECK-NEXT: %[[SUM:.+]] = arith.addf %[[PRODUCT]], %[[OLD]]
// CHECK-NEXT: "mx.write"(%[[SUM]], %[[C]])
func.func @accumulates(%a: memref<8x4xf16>, %b: memref<4x6xf16>, %c: memref<8x6xf32>) {
  linalg.matmul ins(%a, %b : memref<8x4xf16>, memref<4x6xf16>) outs(%c : memref<8x6xf32>)
  return
}

// -----

// CHECK-LABEL: func @zeros_are_not_added
// CHECK-SAME: name = "result 0"
// CHECK:      %[[PRODUCT:.+]] = "mx.matmul"
// CHECK-NEXT: %[[NARROW:.+]] = arith.truncf %[[PRODUCT]] : tensor<?x?x?xf32> to tensor<?x?x?xf16>
// CHECK-NEXT: "mx.write"(%[[NARROW]], %arg2)
!t = tensor<2x4x4xf16>
func.func @zeros_are_not_added(%a: !t, %b: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %c = linalg.batch_matmul ins(%a, %b : !t, !t) outs(%zeros : !t) -> !t
  return %c : !t
}

// -----

// CHECK-LABEL: func @transposes_and_broadcasts_are_strides
// CHECK-SAME: strided<[1, ?]>> {mx.name = "b"}
// CHECK-SAME: strided<[0, 1]>> {mx.name = "c"}
// CHECK-SAME: {argument = 1 : i64, axes = ["[[N:d.]]", "[[K:d.]]"], view = ["[[K]]", "[[N]]"]}
// CHECK-SAME: {argument = 2 : i64, axes = ["[[N]]"], view = ["d0", "[[N]]"]}
func.func @transposes_and_broadcasts_are_strides(%a: memref<8x4xf16>, %b: memref<6x4xf16>, %bias: memref<6xf32>, %c: memref<8x6xf32>) {
  linalg.broadcast ins(%bias : memref<6xf32>) outs(%c : memref<8x6xf32>) dimensions = [0]
  linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : memref<8x4xf16>, memref<6x4xf16>) outs(%c : memref<8x6xf32>)
  return
}

// -----

// CHECK-LABEL: func @a_batch_that_shares_b_joins_m
// CHECK-SAME: axes = ["d0", "d1", "d3"], view = ["d0 d1", "d3"]
// CHECK: "mx.matmul"{{.*}} -> tensor<?x?xf32>
func.func @a_batch_that_shares_b_joins_m(%a: memref<?x?x4xf16>, %b: memref<4x6xf16>, %c: memref<?x?x6xf32>) {
  linalg.contract indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>, affine_map<(b, m, n, k) -> (k, n)>, affine_map<(b, m, n, k) -> (b, m, n)>]
      ins(%a, %b : memref<?x?x4xf16>, memref<4x6xf16>) outs(%c : memref<?x?x6xf32>)
  return
}

// -----

// CHECK-LABEL: func @a_destination_that_is_not_writable
// CHECK: "mx.read"(%arg2)
// CHECK: "mx.write"(%{{.+}}, %arg3)
!t = tensor<4x4xf32>
func.func @a_destination_that_is_not_writable(%a: !t, %b: !t, %c: !t {bufferization.writable = false}) -> !t {
  %d = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %d : !t
}

// -----

// With a target, each array gets the promises that hold for its type.
// CHECK-DAG: #[[STATIC:.+]] = #mx.global<{align = 16, compact = true, multiple = 8}>
// CHECK-DAG: #[[OPEN:.+]] = #mx.global<{align = 1, compact = true, multiple = 1}>
// CHECK-DAG: #[[STATED:.+]] = #mx.global<{align = 32, compact = true, multiple = 1}>
// CHECK-DAG: #[[SCHEDULE:.+]] = #mx.schedule<{tile = [32, 32, 32], waves = [1, 1]}>
// CHECK: func @promises({{[^#]*}}#[[STATIC]]>{{[^#]*}}#[[OPEN]]>{{[^#]*}}#[[STATED]]>
// CHECK-SAME: mx.schedule = #[[SCHEDULE]], mxir.interface
!c = memref<?x?xf32, #mx.global<{align = 32, compact = true}>>
module attributes {mx.target = "gfx950"} {
  func.func @promises(%a: memref<?x64xf16>, %b: memref<64x?xf16>, %c: !c)
      attributes {mx.schedule = #mx.schedule<{tile = [32, 32, 32], waves = [1, 1]}>} {
    linalg.matmul ins(%a, %b : memref<?x64xf16>, memref<64x?xf16>) outs(%c : !c)
    return
  }
}

// -----

// CHECK-NOT: memref.global
// CHECK-LABEL: func @a_bufferised_constant
// CHECK: %[[TWO:.+]] = arith.constant 2.0{{.*}} : f32
// CHECK: "mx.broadcast"(%[[TWO]])
!t = memref<4x4xf32>
memref.global "private" constant @twos : !t = dense<2.0>
func.func @a_bufferised_constant(%a: !t, %b: !t, %out: !t) {
  %twos = memref.get_global @twos : !t
  %c = memref.assume_alignment %out, 64 : !t
  memref.copy %twos, %c : !t to !t
  linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t)
  return
}
