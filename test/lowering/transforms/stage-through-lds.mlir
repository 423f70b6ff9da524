// RUN: mxir-opt %s --mx-stage-through-lds=target=gfx1201 | FileCheck %s

#acc = #mx.wmma<{version = 2, waves = [1, 1]}>
#lhs = #mx.dot_operand<{index = 0, parent = #acc}>
#rhs = #mx.dot_operand<{index = 1, parent = #acc}>
#blocked = #mx.blocked<{per_lane = [1, 8], lanes = [8, 4], waves = [1, 1], order = [1, 0]}>
!loaded = tensor<32x32xf16, #blocked>
!a = tensor<32x32xf16, #lhs>
!b = tensor<32x32xf16, #rhs>
!c = tensor<32x32xf32, #acc>

// CHECK-LABEL: func @slices_of_k
// CHECK-SAME: (%[[X:[^:]+]]: {{[^%]+}}%[[Y:[^:]+]]: {{[^%]+}}%[[C:[^:]+]]:
// CHECK: "mx.lds_store"(%[[X]], %[[A_LDS:[0-9]+]])
// CHECK: "mx.lds_store"(%[[Y]], %[[B_LDS:[0-9]+]])
// CHECK: %[[A0:.+]] = "mx.lds_load"(%[[A_LDS]]) {at = [0, 0]}{{.+}} -> tensor<32x16xf16
// CHECK: %[[B0:.+]] = "mx.lds_load"(%[[B_LDS]]) {at = [0, 0]}{{.+}} -> tensor<16x32xf16
// CHECK: %[[PARTIAL:.+]] = "mx.dot"(%[[A0]], %[[B0]], %[[C]])
// CHECK: %[[A1:.+]] = "mx.lds_load"(%[[A_LDS]]) {at = [0, 16]}
// CHECK: %[[B1:.+]] = "mx.lds_load"(%[[B_LDS]]) {at = [16, 0]}
// CHECK: %[[D:.+]] = "mx.dot"(%[[A1]], %[[B1]], %[[PARTIAL]])
// CHECK: return %[[D]]
func.func @slices_of_k(%x: !loaded, %y: !loaded, %c: !c) -> !c {
  %a = "mx.convert_layout"(%x) : (!loaded) -> !a
  %b = "mx.convert_layout"(%y) : (!loaded) -> !b
  %d = "mx.dot"(%a, %b, %c) : (!a, !b, !c) -> !c
  return %d : !c
}

// Its place bounds its lifetime, which lets it share LDS later.
// CHECK-LABEL: func @a_buffer_is_made_where_it_is_filled
// CHECK: scf.for
// CHECK-NEXT: %[[BUFFER:.+]] = "mx.lds_alloc"
// CHECK-NEXT: "mx.lds_store"(%arg0, %[[BUFFER]])
func.func @a_buffer_is_made_where_it_is_filled(%x: !loaded, %b: !b, %c: !c, %n: index) -> !c {
  %result = scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !c {
    %a = "mx.convert_layout"(%x) : (!loaded) -> !a
    %d = "mx.dot"(%a, %b, %acc) : (!a, !b, !c) -> !c
    scf.yield %d : !c
  }
  return %result : !c
}

// CHECK-LABEL: func @other_conversions_stay
// CHECK-NEXT: "mx.convert_layout"
func.func @other_conversions_stay(%x: !loaded) -> !a {
  %a = "mx.convert_layout"(%x) : (!loaded) -> !a
  return %a : !a
}

// CHECK-LABEL: func @neighbours_share_their_reads
// CHECK: %[[A0:.+]] = "mx.lds_load"
// CHECK: %[[B0:.+]] = "mx.lds_load"
// CHECK-NEXT: "mx.dot"(%[[A0]], %[[B0]],
// CHECK-NEXT: %[[OTHER:.+]] = "mx.lds_load"
// CHECK-NEXT: "mx.dot"(%[[OTHER]], %[[B0]],
// CHECK-NEXT: "mx.lds_load"{{.+}} {at = [0, 16]}
func.func @neighbours_share_their_reads(%x: !loaded, %y: !loaded, %z: !loaded, %c: !c) -> (!c, !c) {
  %a = "mx.convert_layout"(%x) : (!loaded) -> !a
  %other = "mx.convert_layout"(%y) : (!loaded) -> !a
  %b = "mx.convert_layout"(%z) : (!loaded) -> !b
  %d = "mx.dot"(%a, %b, %c) : (!a, !b, !c) -> !c
  %e = "mx.dot"(%other, %b, %c) : (!a, !b, !c) -> !c
  return %d, %e : !c, !c
}

// CHECK-LABEL: func @an_operand_from_outside_a_loop_stays_in_registers
// CHECK: %[[A:.+]] = "mx.lds_load"
// CHECK-NEXT: scf.for
// CHECK-NEXT: "mx.dot"(%[[A]],
func.func @an_operand_from_outside_a_loop_stays_in_registers(%x: !loaded, %b: !b, %c: !c, %n: index) -> !c {
  %a = "mx.convert_layout"(%x) : (!loaded) -> !a
  %result = scf.for %i = %n to %n step %n iter_args(%acc = %c) -> !c {
    %d = "mx.dot"(%a, %b, %acc) : (!a, !b, !c) -> !c
    scf.yield %d : !c
  }
  return %result : !c
}
