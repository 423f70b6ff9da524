// DEFINE: %{opt} = mxir-opt %s --load-pass-plugin %S/Inputs/plugin.py

// RUN: %{opt} --count-functions --symbol-dce --stamp="label='a b' tile-sizes=4,8 loud scale=0.5" | FileCheck %s
// RUN: %{opt} -p 'builtin.module(count-functions,symbol-dce,stamp{label="a b" tile-sizes={4,8} loud=true scale=.5})' | FileCheck %s
// CHECK:     module attributes {test.count = "1", test.stamp = "a b (4, 8) True 0.5"}
// CHECK-NOT: @unused
func.func private @unused()

// RUN: %{opt} --list-passes | FileCheck %s --check-prefix=LIST --implicit-check-not=--record --implicit-check-not=--dataclass
// LIST:      --stamp label=... [tile-sizes=...] [loud=...] [scale=...]
// LIST-NEXT: Record the options.

// RUN: not %{opt} --stamp 2>&1 | FileCheck %s --check-prefix=REQUIRED
// REQUIRED: error: stamp needs the option 'label'
// RUN: not %{opt} --stamp="label=a tile-sizes=big" 2>&1 | FileCheck %s --check-prefix=TYPE
// TYPE: error: the option 'tile-sizes' of stamp takes tuple[int, ...], not 'big'

// RUN: not %{opt} --divide 2>&1 | FileCheck %s --check-prefix=RAISES
// RAISES:      Traceback
// RAISES-NEXT: plugin.py", line {{[0-9]+}}, in divide
// RAISES:      ZeroDivisionError

// RUN: not %{opt} --abort 2>&1 | FileCheck %s --check-prefix=ABORTS
// ABORTS: error: 'abort' on {{.*}} crashed

// RUN: not %{opt} --break-target 2>&1 | FileCheck %s --check-prefix=INVALID
// INVALID: error: {{.*}}unknown target 'z80'

// RUN: echo 'def mx_tile(module): pass' > %t.py
// RUN: not %{opt} --load-pass-plugin=%t.py 2>&1 | FileCheck %s --check-prefix=TAKEN
// TAKEN: defines 'mx-tile', but that name is taken
// RUN: not %{opt} --load-pass-plugin=/dev/null 2>&1 | FileCheck %s --check-prefix=EMPTY
// EMPTY: /dev/null defines no pass
