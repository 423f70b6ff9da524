// RUN: mxir-opt %s --split-input-file --mx-tile=target=gfx1201 --verify-diagnostics

// expected-error @+1 {{needs mx.schedule}}
func.func @unscheduled(%a: memref<?x?xf16>) {
  %x = "mx.read"(%a) : (memref<?x?xf16>) -> tensor<?x?xf16>
  "mx.write"(%x, %a) : (tensor<?x?xf16>, memref<?x?xf16>) -> ()
  return
}

// -----

// The zeros that pad K would become ones.
func.func @not_a_cast(%a: memref<?x?xf32>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xf32>) -> tensor<?x?xf32>
  // expected-error @+1 {{cannot be fused into an operand of mx.matmul}}
  %y = math.exp %x : tensor<?x?xf32>
  %product = "mx.matmul"(%y, %y) : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  "mx.write"(%product, %a) : (tensor<?x?xf32>, memref<?x?xf32>) -> ()
  return
}

// -----

func.func @read_after_write(%a: memref<?x?xf32>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xf32>) -> tensor<?x?xf32>
  "mx.write"(%x, %a) : (tensor<?x?xf32>, memref<?x?xf32>) -> ()
  // expected-error @+1 {{must come before every mx.write}}
  %y = "mx.read"(%a) : (memref<?x?xf32>) -> tensor<?x?xf32>
  return
}

// -----

func.func @types(%a: memref<?x?xi16>, %d: memref<?x?xi32>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xi16>) -> tensor<?x?xi16>
  // expected-error @+1 {{cannot multiply i16 by i16 into i32}}
  %product = "mx.matmul"(%x, %x) : (tensor<?x?xi16>, tensor<?x?xi16>) -> tensor<?x?xi32>
  "mx.write"(%product, %d) : (tensor<?x?xi32>, memref<?x?xi32>) -> ()
  return
}

// -----

func.func @reordered_k(%a: memref<?x?xf32>, %order: memref<?x?xi32>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?xf32>) -> tensor<?x?xf32>
  %i = "mx.read"(%order) : (memref<?x?xi32>) -> tensor<?x?xi32>
  %y = "mx.take"(%x, %i) {axis = -1} : (tensor<?x?xf32>, tensor<?x?xi32>) -> tensor<?x?xf32>
  // expected-error @+1 {{needs K as its third operand, since an mx.take reorders K}}
  %product = "mx.matmul"(%y, %x) : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  "mx.write"(%product, %a) : (tensor<?x?xf32>, memref<?x?xf32>) -> ()
  return
}

// -----

func.func @no_product(%a: memref<?x?x?xf32>, %y: memref<?x?xf32>, %choices: memref<?xi32>)
    attributes {mx.schedule = #mx.schedule<{tile = [16, 16, 16], waves = [1, 1]}>} {
  %x = "mx.read"(%a) : (memref<?x?x?xf32>) -> tensor<?x?x?xf32>
  // expected-error @+1 {{must be the only write of a function with matmuls}}
  "mx.write_chosen"(%x, %y, %choices) : (tensor<?x?x?xf32>, memref<?x?xf32>, memref<?xi32>) -> ()
  return
}
