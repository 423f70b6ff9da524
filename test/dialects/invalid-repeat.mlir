// RUN: mxir-opt %s --split-input-file --verify-diagnostics

func.func @no_count(%x: tensor<?x?xf32>) {
  // expected-error @below {{needs 'count', the number of copies of each element}}
  %y = "mx.repeat"(%x) {axis = -1} : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return
}

// -----

func.func @odd_count(%x: tensor<?x?xf32>) {
  // expected-error @below {{power}}
  %y = "mx.repeat"(%x) {axis = -1, count = 96} : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return
}

// -----

func.func @valid(%x: tensor<?x?xf32>) {
  %y = "mx.repeat"(%x) {axis = -2, count = 128} : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return
}
