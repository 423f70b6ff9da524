// A kernel that issues a matrix instruction by hand.
module attributes {mx.target = "gfx1201"} {
  func.func @kernel(%out: memref<16x16xf32>, %x: f16, %n: i32) attributes {mx.kernel} {
    %c0 = arith.constant 0 : index
    %thread = gpu.thread_id x
    %lane = arith.index_cast %thread : index to i32
    %other = rocdl.ds_bpermute %lane, %n : (i32, i32) -> i32
    %a = vector.broadcast %x : f16 to vector<8xf16>
    %c = arith.constant dense<1.0> : vector<8xf32>
    %d = rocdl.wmma.f32.16x16x16.f16 %a, %a, %c : (vector<8xf16>, vector<8xf16>, vector<8xf32>) -> vector<8xf32>
    %sum = vector.extract %d[3] : f32 from vector<8xf32>
    %float = llvm.bitcast %other : i32 to f32
    %both = arith.addf %sum, %float : f32
    %tile = "mx.broadcast"(%both) : (f32) -> tensor<16x16xf32, #mx.wmma<{version = 2, waves = [1, 1]}>>
    "mx.store"(%tile, %out, %c0, %c0) : (tensor<16x16xf32, #mx.wmma<{version = 2, waves = [1, 1]}>>, memref<16x16xf32>, index, index) -> ()
    return
  }
}
