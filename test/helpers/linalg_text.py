"""Functions of linalg ops, written from einsum's notation."""

from mxir.dialects.elements import element_named

LOOPS = "bcmnkl"


def shaped(kind, axes, sizes, element, layout=""):
    """`sizes` has the lengths that the type states. Any other axis is open."""
    lengths = "".join(f"{sizes.get(x, '?')}x" for x in axes)
    return f"{kind}<{lengths}{element}{layout}>"


def maps(*operands):
    loops = [x for x in LOOPS if any(x in axes for axes in operands)]
    texts = (f"affine_map<({', '.join(loops)}) -> ({', '.join(axes)})>" for axes in operands)
    return f"indexing_maps = [{', '.join(texts)}]"


def contraction(formula, sizes, elements=("f16", "f16", "f32"), layouts=("", "", ""), cast=""):
    """`c += a @ b` on memrefs, for a formula such as "mk,kn,mn"."""
    axes = formula.split(",")
    a, b, c = (
        shaped("memref", x, sizes, *y) for x, *y in zip(axes, elements, layouts, strict=True)
    )
    return f"""
        func.func @main(%a: {a}, %b: {b}, %c: {c}) {{
          linalg.contract {maps(*axes)} {cast} ins(%a, %b : {a}, {b}) outs(%c : {c})
          return
        }}"""


def layer(formula, sizes, elements, bias):
    """`max(a @ b + bias, residual)` on tensors, narrowed to the last of its four element types."""
    axes, (*_, wide, narrow) = formula.split(","), elements
    a, b, c = (shaped("tensor", x, sizes, y) for x, y in zip(axes, elements, strict=False))
    row, d = shaped("tensor", bias, sizes, wide), shaped("tensor", axes[2], sizes, narrow)
    open_axes = [number for number, x in enumerate(axes[2]) if x not in sizes]
    dims = "\n".join(
        f"%i{x} = arith.constant {x} : index\n%n{x} = tensor.dim %residual, %i{x} : {c}"
        for x in open_axes
    )
    lengths = ", ".join(f"%n{x}" for x in open_axes)
    is_float = element_named(wide).is_float
    add, maximum, trunc = (
        ("addf", "maximumf", "truncf") if is_float else ("addi", "maxsi", "trunci")
    )
    trunc = "bitcast" if narrow == wide else trunc
    parallel = ", ".join(['"parallel"'] * len(axes[2]))
    return f"""
        func.func @layer(%a: {a}, %b: {b}, %bias: {row}, %residual: {c}) -> {d} {{
          {dims}
          %zero = arith.constant {"0.0" if is_float else "0"} : {wide}
          %wide = tensor.empty({lengths}) : {c}
          %narrow = tensor.empty({lengths}) : {d}
          %zeros = linalg.fill ins(%zero : {wide}) outs(%wide : {c}) -> {c}
          %product = linalg.contract {maps(*axes)} ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
          %result = linalg.generic
              {{{maps(axes[2], bias, axes[2], axes[2])}, iterator_types = [{parallel}]}}
              ins(%product, %bias, %residual : {c}, {row}, {c}) outs(%narrow : {d}) {{
            ^bb0(%x: {wide}, %y: {wide}, %z: {wide}, %old: {narrow}):
              %sum = arith.{add} %x, %y : {wide}
              %larger = arith.{maximum} %sum, %z : {wide}
              %narrowed = arith.{trunc} %larger : {wide} to {narrow}
              linalg.yield %narrowed : {narrow}
          }} -> {d}
          return %result : {d}
        }}"""
