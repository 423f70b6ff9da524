// Valid IR on which convert-vector-to-llvm of LLVM 22 fails an assertion.
func.func @slice(%bytes: vector<4x8xui8>) -> vector<2x4xui8> {
  %part = vector.extract_strided_slice %bytes {offsets = [0, 0], sizes = [2, 4], strides = [1, 1]} : vector<4x8xui8> to vector<2x4xui8>
  return %part : vector<2x4xui8>
}
