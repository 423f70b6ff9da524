// RUN: mxir-opt %s --split-input-file --verify-diagnostics

func.func @no_batch(%x: tensor<?x?xf32>, %y: memref<?x?xf32>, %ends: memref<?xi32>, %clears: i1) {
  // expected-error @below {{needs a matrix, and a batch of any number of such matrices}}
  "mx.write_groups"(%x, %y, %ends, %clears) : (tensor<?x?xf32>, memref<?x?xf32>, memref<?xi32>, i1) -> ()
  return
}

// -----

func.func @wide_ends(%x: tensor<?x?x?xf32>, %y: memref<?x?xf32>, %ends: memref<?xi64>, %clears: i1) {
  // expected-error @below {{needs a vector of i32 as its ends}}
  "mx.write_groups"(%x, %y, %ends, %clears) : (tensor<?x?x?xf32>, memref<?x?xf32>, memref<?xi64>, i1) -> ()
  return
}

// -----

func.func @empty_tail(%x: tensor<?x?x?xf32>, %y: memref<?x?xf32>, %ends: memref<?xi32>, %clears: i1) {
  // expected-error @below {{needs 'tail' to be a positive integer}}
  "mx.write_groups"(%x, %y, %ends, %clears) {tail = 0} : (tensor<?x?x?xf32>, memref<?x?xf32>, memref<?xi32>, i1) -> ()
  return
}

// -----

func.func @float_choices(%x: tensor<?x?x?xf32>, %y: memref<?x?xf32>, %choices: memref<?xf32>) {
  // expected-error @below {{needs a vector of integers as its choices}}
  "mx.write_chosen"(%x, %y, %choices) : (tensor<?x?x?xf32>, memref<?x?xf32>, memref<?xf32>) -> ()
  return
}

// -----

func.func @integer_weights(%x: tensor<?x?x?xf32>, %y: memref<?x?xf32>, %choices: memref<?xi32>) {
  // expected-error @below {{needs a vector of floats as its weights}}
  "mx.write_chosen"(%x, %y, %choices, %choices) : (tensor<?x?x?xf32>, memref<?x?xf32>, memref<?xi32>, memref<?xi32>) -> ()
  return
}

// -----

!buffer = memref<16x16xi32, #mx.shared<{order = [1, 0]}>>
func.func @too_few_rows(%x: memref<?x?xi32>, %rows: tensor<8x1xi32>, %k: index) {
  %buffer = "mx.lds_alloc"() : () -> !buffer
  // expected-error @below {{an i32 for each of its rows}}
  "mx.lds_copy"(%buffer, %x, %rows, %k) : (!buffer, memref<?x?xi32>, tensor<8x1xi32>, index) -> ()
  return
}
