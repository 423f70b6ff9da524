// RUN: mxir-opt %s --split-input-file --convert-mx-to-rocdl=target=gfx1201 --verify-diagnostics

// expected-error @+1 {{uses WMMA version 1, but gfx1201 has WMMA version 2}}
func.func @version(%x: tensor<16x16xf32, #mx.wmma<{version = 1, waves = [1, 1]}>>) { return }

// -----

// expected-error @+1 {{has a tile on 64 lanes, but a wave has 32}}
func.func @lanes(%x: tensor<64xf32, #mx.blocked<{per_lane = [1], lanes = [64], waves = [1], order = [0]}>>) { return }

// -----

// expected-error @+1 {{has a tile on 2 waves, but its function has 4}}
func.func @waves(%x: tensor<16x16xf32, #mx.wmma<{version = 2, waves = [2, 1]}>>) attributes {mx.waves = 4} { return }

// -----

// expected-error @+1 {{needs 64 waves, but a workgroup on gfx1201 has at most 32}}
func.func @too_many_waves(%x: tensor<16x16xf32, #mx.wmma<{version = 2, waves = [8, 8]}>>) { return }

// -----

// expected-error @+1 {{needs 131072 bytes of LDS, but a workgroup on gfx1201 has 65536}}
func.func @too_much_lds() {
  %first = "mx.lds_alloc"() : () -> memref<16384xf32, #mx.shared<{order = [0]}>>
  %second = "mx.lds_alloc"() : () -> memref<16384xf32, #mx.shared<{order = [0]}>>
  return
}

// -----

// expected-error @+1 {{is a kernel, so it cannot return a value}}
func.func @result(%x: f32) -> f32 attributes {mx.kernel} { return %x : f32 }

// -----

func.func @call() {
  // expected-error @+1 {{has no lowering to ROCDL}}
  func.call @call() : () -> ()
  return
}

// -----

func.func @graph(%a: memref<?x?xf16>) {
  // expected-error @+1 {{run mx-tile first}}
  %x = "mx.read"(%a) : (memref<?x?xf16>) -> tensor<?x?xf16>
  return
}

// -----

!tile = tensor<32xf8E5M2, #mx.blocked<{per_lane = [1], lanes = [32], waves = [1], order = [0]}>>
func.func @fp8_arithmetic(%x: !tile) {
  // expected-error @+1 {{cannot compute on 8-bit floats}}
  %y = arith.addf %x, %x : !tile
  return
}

// -----

!tile = tensor<32xi4, #mx.blocked<{per_lane = [1], lanes = [32], waves = [1], order = [0]}>>
func.func @half_a_byte(%x: memref<64xi4>, %i: index) {
  // expected-error @+1 {{would move part of a byte}}
  %y = "mx.load"(%x, %i) : (memref<64xi4>, index) -> !tile
  return
}

// -----

!buffer = memref<16x16xf32, #mx.shared<{order = [1, 0]}>>
func.func @copy(%x: memref<?x?xf32>, %i: index) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  // expected-error @+1 {{cannot run on gfx1201, which has no loads that go straight to LDS}}
  "mx.lds_copy"(%buffer, %x, %i, %i) : (!buffer, memref<?x?xf32>, index, index) -> ()
  return
}

// -----

func.func @view_step(%x: memref<?xf32>, %i: index) {
  // expected-error @+1 {{needs constant, positive strides}}
  %v = memref.subview %x[0] [%i] [%i] : memref<?xf32> to memref<?xf32, strided<[?]>>
  return
}

// -----

func.func @view_within_a_byte(%x: memref<?xi4>, %i: index) {
  // expected-error @+1 {{may start within a byte of its packed i4}}
  %v = memref.subview %x[%i] [%i] [1] : memref<?xi4> to memref<?xi4, strided<[1], offset: ?>>
  return
}

// -----

func.func @packed_scalar(%x: memref<?xi4>, %i: index, %n: i4) {
  // expected-error @+1 {{needs an array whose elements are whole bytes}}
  memref.store %n, %x[%i] : memref<?xi4>
  return
}

// -----

func.func @atomic_kind(%x: memref<?xi32>, %i: index, %n: i32) {
  // expected-error @+1 {{has the kind muli; choose from addi, addf, mins, minnumf, maxs, maxnumf}}
  %y = memref.atomic_rmw muli %n, %x[%i] : (i32, memref<?xi32>) -> i32
  return
}

// -----

func.func @atomic_element(%x: memref<?xi8>, %i: index, %n: i8) {
  // expected-error @+1 {{cannot update i8 atomically}}
  %y = memref.atomic_rmw addi %n, %x[%i] : (i8, memref<?xi8>) -> i8
  return
}

// -----

#rows = #mx.blocked<{per_lane = [1, 2], lanes = [8, 4], waves = [1, 1], order = [1, 0]}>
!field = memref<?x?xui8, strided<[?, 1]>>
func.func @masked_field(%bytes: memref<?x?xui8>, %mask: tensor<8x8xi1, #rows>, %i: index) {
  %field = "mx.field"(%bytes) {axis = -1, record = 1, planes = [[4, 0, [4]]]} : (memref<?x?xui8>) -> !field
  %masked = "mx.guard"(%field, %mask) : (!field, tensor<8x8xi1, #rows>) -> !field
  // expected-error @+1 {{cannot mask the elements of an mx.field}}
  %codes = "mx.load"(%masked, %i, %i) : (!field, index, index) -> tensor<8x8xui8, #rows>
  return
}
