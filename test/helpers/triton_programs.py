"""Triton kernels for the tests of mxir.triton. A comment marks each line that a test names."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd.cdna4 import async_copy
from triton.language.extra import libdevice


@triton.jit
def layer_norm(x, gain, y, width, block: tl.constexpr):
    columns = tl.arange(0, block)
    places, mask = tl.program_id(0) * width + columns, columns < width
    values = tl.load(x + places, mask, 0).to(tl.float32)
    centred = tl.where(mask, values - tl.sum(values) / width, 0)
    scale = tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    tl.store(y + places, centred * scale * tl.load(gain + columns, mask), mask)


@triton.jit
def histogram(x, counts, n, bins: tl.constexpr):
    places = tl.program_id(0) * 512 + tl.arange(0, 512)
    found = tl.histogram(tl.load(x + places, places < n), bins, places < n)
    tl.atomic_add(counts + tl.arange(0, bins), found)


@triton.jit
def scans(x, sums, best, ordered):
    rows = tl.arange(0, 8)
    places = rows[:, None] * 128 + tl.arange(0, 128)[None, :]
    values = tl.load(x + places)
    tl.store(sums + places, tl.cumsum(tl.cumsum(values, 1), 0, reverse=True))
    tl.store(best + rows, tl.argmax(values, 1))
    tl.store(ordered + tl.arange(0, 128), tl.sort(tl.load(x + tl.arange(0, 128))))


@triton.jit
def maths(x, y):
    places = tl.arange(0, 128)
    v = tl.load(x + places)
    results = (tl.exp(v), tl.log(v), tl.sin(v * 1e5), tl.sqrt(v), tl.erf(v), libdevice.tanh(v))
    results += (libdevice.pow(v, v), libdevice.j0(v), libdevice.atan(v), libdevice.log1p(v))
    for row in tl.static_range(len(results)):
        tl.store(y + 128 * row + places, results[row])


@triton.jit
def convert(x, y):
    places = tl.arange(0, 1024)
    tl.store(y + places, tl.load(x + places).to(y.dtype.element_ty))


@triton.jit
def atomics(x, y):
    lanes = tl.arange(0, 16)
    values = tl.load(x + 16 * tl.program_id(0) + lanes)
    tl.atomic_add(y + lanes, values)
    if values.dtype.primitive_bitwidth > 16:
        tl.atomic_max(y + 16 + lanes, values)
        tl.atomic_min(y + 32 + lanes, values, sem="relaxed")
    if values.dtype.is_int():
        tl.atomic_and(y + 48 + lanes, values)
        tl.atomic_or(y + 64 + lanes, values)
        tl.atomic_xor(y + 80 + lanes, values)


@triton.jit
def add_under_lock(x, total, lock, locks: tl.constexpr):
    places = tl.arange(0, 256)
    if locks:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    before = tl.load(total + places)  # loads the total
    tl.store(total + places, before + tl.load(x + 256 * tl.program_id(0) + places))  # adds to it
    tl.debug_barrier()
    if locks:
        tl.atomic_xchg(lock, 0)


@triton.jit
def meet(box, y, arrived, expected):
    """Each program reads what the next has written, after all have arrived."""
    own, places = tl.program_id(0), tl.arange(0, 128)
    tl.store(box + 128 * own + places, 1000 * own + places)
    tl.debug_barrier()
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < expected:
        pass
    tl.store(y + 128 * own + places, tl.load(box + 128 * ((own + 1) % tl.num_programs(0)) + places))


@triton.jit
def running_maximum(peak, n):
    for step in range(n):
        tl.atomic_max(peak, 5 - step)


@triton.jit
def copy(x, y, n, masks: tl.constexpr, block: tl.constexpr = 256):
    places = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(x + places, places < n if masks else None)  # loads x
    tl.store(y + places, values, places < n)


@triton.jit
def reverse(x, box, y, waits: tl.constexpr):
    places = tl.arange(0, 256)
    tl.store(box + places, tl.load(x + places))
    if waits:
        tl.debug_barrier()
    tl.store(y + places, tl.load(box + 255 - places))  # loads the box


@triton.jit
def increment(x, y, spreads: tl.constexpr):
    """Every wave loads x, and the first stores it. With `spreads`, the others use it too."""
    before = tl.load(x)
    tl.store(x, before + 1)  # increments
    tl.store(y + tl.arange(0, 256), before if spreads else 7)


@triton.jit
def follow(table, y):
    source = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(y + 64 * tl.program_id(0) + tl.arange(0, 64), tl.load(source + tl.arange(0, 64)))


@triton.jit(noinline=True)
def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps, n


@triton.jit
def arguments(outputs, numbers, nothing, rows):
    steps, _ = collatz(numbers[0] + tl.program_id(1))
    tl.store(outputs[0] + tl.program_id(1), steps + 1000 * tl.num_programs(1))
    if tl.program_id(1) == 0:
        tl.store(outputs[1], numbers[1] + numbers[2] + tl.sum(rows.load([1, 0])))


@triton.jit(debug=True)
def asserts(n):
    tl.device_assert(n > 5, "n is too small")  # asserts


@triton.jit
def unknown(y, kind: tl.constexpr):
    if kind == "print":
        tl.device_print("y", tl.load(y))
    else:
        tl.store(y, tl.inline_asm_elementwise("v_mov_b32 $0, 1", "=v", [], tl.int32, True, 1))


@gluon.jit
def transpose(x, y, wave_size: gl.constexpr, swizzles: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [wave_size // 32, 32], [4, 1], [1, 0])
    rows = gl.arange(0, 32, gl.SliceLayout(1, layout))
    places = rows[:, None] * 32 + gl.arange(0, 32, gl.SliceLayout(0, layout))[None, :]
    in_lds: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 32 if swizzles else 1, [1, 0])
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], in_lds, gl.load(x + places))
    columns = tile.permute((1, 0)).load(layout)  # reads columns
    gl.store(y + places, columns)


@gluon.jit
def two_copies(x, y, pending: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [64], [4], [0])
    places = gl.arange(0, 256, layout)
    tiles = gl.allocate_shared_memory(gl.float32, [2, 256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    async_copy.buffer_load_to_shared(tiles.index(0), x, places)
    async_copy.commit_group()
    async_copy.global_load_to_shared(tiles.index(1), x + 256 + places)
    async_copy.commit_group()
    async_copy.wait_group(1)
    first = tiles.index(0).load(layout)
    async_copy.wait_group(pending)
    gl.store(y + places, first - tiles.index(1).load(layout))  # reads the second
