// The mx dialect. This file fixes each op's arity and the kinds of its operands; verify.py holds
// the rules that relate shapes, types and encodings. docs/dialect.md is the reference.
irdl.dialect @mx {
  // Each attribute wraps one dictionary of named fields.
  irdl.attribute @blocked {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @wmma {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @mfma {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @mma {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @dot_operand {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @linear {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @shared {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @global {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }
  irdl.attribute @schedule {
    %fields = irdl.base "#builtin.dictionary"
    irdl.parameters(fields: %fields)
  }

  // Graph level: untiled tensors.

  irdl.operation @read {
    %array = irdl.base "!builtin.memref"
    %value = irdl.base "!builtin.tensor"
    irdl.operands(array: %array)
    irdl.results(value: %value)
  }
  irdl.operation @matmul {
    %a = irdl.base "!builtin.tensor"
    %b = irdl.base "!builtin.tensor"
    %product = irdl.base "!builtin.tensor"
    %index = irdl.is index
    irdl.operands(a: %a, b: %b, k: optional %index)
    irdl.results(product: %product)
  }
  irdl.operation @unpack {
    %bytes = irdl.base "!builtin.tensor"
    %codes = irdl.base "!builtin.tensor"
    irdl.operands(bytes: %bytes)
    irdl.results(codes: %codes)
  }
  irdl.operation @take {
    %source = irdl.base "!builtin.tensor"
    %indices = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source, indices: %indices)
    irdl.results(result: %result)
  }
  irdl.operation @repeat {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source)
    irdl.results(result: %result)
  }
  irdl.operation @write {
    %value = irdl.base "!builtin.tensor"
    %array = irdl.base "!builtin.memref"
    irdl.operands(value: %value, array: %array)
  }
  irdl.operation @write_groups {
    %value = irdl.base "!builtin.tensor"
    %array = irdl.base "!builtin.memref"
    %ends = irdl.base "!builtin.memref"
    %i1 = irdl.is i1
    irdl.operands(value: %value, array: %array, ends: %ends, clears: %i1)
  }
  irdl.operation @write_chosen {
    %value = irdl.base "!builtin.tensor"
    %array = irdl.base "!builtin.memref"
    %choices = irdl.base "!builtin.memref"
    %weights = irdl.base "!builtin.memref"
    irdl.operands(value: %value, array: %array, choices: %choices, weights: optional %weights)
  }

  // Both levels.

  irdl.operation @guard {
    %array = irdl.base "!builtin.memref"
    %condition = irdl.any
    irdl.operands(array: %array, condition: %condition)
    irdl.results(guarded: %array)
  }
  irdl.operation @field {
    %bytes = irdl.base "!builtin.memref"
    %view = irdl.base "!builtin.memref"
    irdl.operands(bytes: %bytes)
    irdl.results(view: %view)
  }
  irdl.operation @broadcast {
    %source = irdl.any
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source)
    irdl.results(result: %result)
  }
  irdl.operation @dequantize {
    %codes = irdl.base "!builtin.tensor"
    %scales = irdl.any
    %zero_points = irdl.any
    %values = irdl.base "!builtin.tensor"
    irdl.operands(codes: %codes, scales: %scales, zero_points: optional %zero_points)
    irdl.results(values: %values)
  }

  // Tile level: tensors whose encoding says which lane holds what.

  irdl.operation @load {
    %array = irdl.base "!builtin.memref"
    %index = irdl.is index
    %i32 = irdl.is i32
    %integer = irdl.any_of(%index, %i32)
    %tile = irdl.base "!builtin.tensor"
    irdl.operands(array: %array, origin: variadic %integer)
    irdl.results(tile: %tile)
  }
  irdl.operation @store {
    %tile = irdl.base "!builtin.tensor"
    %array = irdl.base "!builtin.memref"
    %index = irdl.is index
    %i32 = irdl.is i32
    %integer = irdl.any_of(%index, %i32)
    irdl.operands(tile: %tile, array: %array, origin: variadic %integer)
    irdl.results(previous: optional %tile)
  }
  irdl.operation @gather {
    %array = irdl.base "!builtin.memref"
    %rows = irdl.base "!builtin.tensor"
    %index = irdl.is index
    %i32 = irdl.is i32
    %integer = irdl.any_of(%index, %i32)
    %columns = irdl.any
    %tile = irdl.base "!builtin.tensor"
    irdl.operands(array: %array, rows: %rows, columns: %columns, batch: variadic %integer)
    irdl.results(tile: %tile)
  }
  irdl.operation @scatter {
    %tile = irdl.base "!builtin.tensor"
    %array = irdl.base "!builtin.memref"
    %rows = irdl.base "!builtin.tensor"
    %index = irdl.is index
    %i32 = irdl.is i32
    %integer = irdl.any_of(%index, %i32)
    %columns = irdl.any
    irdl.operands(tile: %tile, array: %array, rows: %rows, columns: %columns, batch: variadic %integer)
    irdl.results(previous: optional %tile)
  }
  irdl.operation @iota {
    %tile = irdl.base "!builtin.tensor"
    irdl.results(tile: %tile)
  }
  irdl.operation @dot {
    %a = irdl.base "!builtin.tensor"
    %b = irdl.base "!builtin.tensor"
    %c = irdl.base "!builtin.tensor"
    %d = irdl.base "!builtin.tensor"
    irdl.operands(a: %a, b: %b, c: %c)
    irdl.results(d: %d)
  }
  irdl.operation @scaled_dot {
    %a = irdl.base "!builtin.tensor"
    %b = irdl.base "!builtin.tensor"
    %c = irdl.base "!builtin.tensor"
    %a_scales = irdl.any
    %b_scales = irdl.any
    irdl.operands(a: %a, b: %b, c: %c, a_scales: %a_scales, b_scales: %b_scales)
    irdl.results(d: %c)
  }
  irdl.operation @partial_dot {
    %row = irdl.base "!builtin.tensor"
    %matrix = irdl.base "!builtin.tensor"
    %partial_sums = irdl.base "!builtin.tensor"
    irdl.operands(row: %row, matrix: %matrix)
    irdl.results(partial_sums: %partial_sums)
  }
  irdl.operation @convert_layout {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source)
    irdl.results(result: %result)
  }
  irdl.operation @transpose {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source)
    irdl.results(result: %result)
  }
  irdl.operation @reduce {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    %kind = irdl.base "#builtin.string"
    irdl.operands(source: %source)
    irdl.results(result: %result)
    irdl.attributes {"axis" = %axis, "kind" = %kind}
  }
  irdl.operation @lds_alloc {
    %buffer = irdl.base "!builtin.memref"
    irdl.results(buffer: %buffer)
  }
  irdl.operation @lds_load {
    %buffer = irdl.base "!builtin.memref"
    %tile = irdl.base "!builtin.tensor"
    irdl.operands(buffer: %buffer)
    irdl.results(tile: %tile)
  }
  irdl.operation @lds_store {
    %tile = irdl.base "!builtin.tensor"
    %buffer = irdl.base "!builtin.memref"
    irdl.operands(tile: %tile, buffer: %buffer)
  }
  irdl.operation @lds_slot {
    %buffer = irdl.base "!builtin.memref"
    %index = irdl.is index
    irdl.operands(ring: %buffer, stage: %index)
    irdl.results(slot: %buffer)
  }
  irdl.operation @lds_copy {
    %buffer = irdl.base "!builtin.memref"
    %array = irdl.base "!builtin.memref"
    %rows = irdl.any
    %index = irdl.is index
    irdl.operands(buffer: %buffer, array: %array, first: %rows, origin: variadic %index)
  }
  irdl.operation @lds_wait {
  }
  irdl.operation @barrier {
  }

  // Debugging: these run only in the simulator.

  irdl.operation @print {
    %value = irdl.any
    %label = irdl.base "#builtin.string"
    irdl.operands(value: optional %value)
    irdl.attributes {"label" = %label}
  }
  irdl.operation @assert {
    %condition = irdl.base "!builtin.tensor"
    %message = irdl.base "#builtin.string"
    irdl.operands(condition: %condition)
    irdl.attributes {"msg" = %message}
  }
}
