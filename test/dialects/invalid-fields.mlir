// RUN: mxir-opt %s --verify-diagnostics

!bytes = memref<?x?xui8>
!view = memref<?x?xui8, strided<[?, 1]>>

func.func @record(%x: !bytes) {
  // expected-error @+1 {{needs 'record' to be a number of bytes from 1 to 65536}}
  %y = "mx.field"(%x) {axis = -1, record = 0, planes = [[8, 0, []]]} : (!bytes) -> !view
  return
}

func.func @planes(%x: !bytes) {
  // expected-error @+1 {{needs 'planes' to hold 1 to 8 of [bits, offset, [strides]]}}
  %y = "mx.field"(%x) {axis = -1, record = 2, planes = [[8, 0]]} : (!bytes) -> !view
  return
}

func.func @uneven_planes(%x: !bytes) {
  // expected-error @+1 {{needs the same number of strides in each plane, 8 at most}}
  %y = "mx.field"(%x) {axis = -1, record = 2, planes = [[2, 0, [8]], [2, 4, []]]} : (!bytes) -> !view
  return
}

func.func @backwards(%x: !bytes) {
  // expected-error @+1 {{cannot have a stride that goes back by a byte or more}}
  %y = "mx.field"(%x) {axis = -1, record = 2, planes = [[8, 8, [-8]]]} : (!bytes) -> !view
  return
}

func.func @past_the_record(%x: !bytes) {
  // expected-error @+1 {{has a plane that leaves its record of 2 bytes}}
  %y = "mx.field"(%x) {axis = -1, record = 2, planes = [[4, 4, [8, 4]]]} : (!bytes) -> !view
  return
}

func.func @across_bytes(%x: !bytes) {
  // expected-error @+1 {{needs each plane to stay within a byte, or to fill whole bytes}}
  %y = "mx.field"(%x) {axis = -1, record = 2, planes = [[3, 0, [3, 6]]]} : (!bytes) -> !view
  return
}

func.func @flip(%x: !bytes) {
  // expected-error @+1 {{needs 'flip' to be an unsigned integer of 4 bits}}
  %y = "mx.field"(%x) {axis = -1, record = 1, planes = [[4, 0, [4]]], flip = 16} : (!bytes) -> !view
  return
}

func.func @too_wide(%x: !bytes) {
  // expected-error @+1 {{gives bytes, or elements of 16 or 32 bits that are one whole plane each}}
  %y = "mx.field"(%x) {axis = -1, record = 2, planes = [[16, 0, []]]} : (!bytes) -> !view
  return
}

func.func @of_floats(%x: memref<?x?xf16>) {
  // expected-error @+1 {{needs a matrix of bytes, or a batch of them}}
  %y = "mx.field"(%x) {axis = -1, record = 1, planes = [[8, 0, []]]} : (memref<?x?xf16>) -> !view
  return
}

func.func @view_type(%x: !bytes) {
  // expected-error @+1 {{must give memref<?x?xui8, strided<[1, ?]>>}}
  %y = "mx.field"(%x) {axis = -2, record = 1, planes = [[8, 0, []]]} : (!bytes) -> !view
  return
}

func.func @size(%x: !bytes, %axis: index) {
  // expected-error @+1 {{can be read, loaded or guarded, but is used by 'memref.dim'}}
  %y = "mx.field"(%x) {axis = -1, record = 1, planes = [[8, 0, []]]} : (!bytes) -> !view
  %size = memref.dim %y, %axis : !view
  return
}
