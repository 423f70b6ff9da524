// Accesses to arrays and to LDS. None reaches the host's memory unchecked.
#include "simulator.h"

EXPORT handler mxsim_global_load, mxsim_global_store, mxsim_buffer_load, mxsim_buffer_store,
    mxsim_lds_load, mxsim_lds_store, mxsim_buffer_copy, mxsim_global_copy, mxsim_global_atomic,
    mxsim_buffer_atomic, mxsim_lds_atomic, mxsim_global_poll;

// The instrumented kernel builds this in place of the hardware's 128 bits.
struct descriptor {
  uint64_t base, size, flags, stride;
};

// Each lane has loaded a row of elements. In every block of lanes, it now gets a column.
static void transpose(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (!has_all_lanes(group, wave))
    return;
  uint32_t width = site->element_bytes, count = site->bytes / width;
  uint32_t block = FAMILY == GFX950 ? 16 : 8, spread = block / count;
  uint8_t rows[WAVE_SIZE][16];
  FOR_ACTIVE_LANES(wave, lane) copy_bytes(rows[lane], &RESULT(uint8_t, wave, lane), 16);
  for (uint32_t lane = 0; lane < WAVE_SIZE; lane++) {
    uint32_t first = (lane & -block) + lane % block / count, x = lane % count;
    for (uint32_t e = 0; e < count; e++)
      if (width == 2)
        (&RESULT(uint16_t, wave, lane))[e] = ((uint16_t *)rows[first + spread * e])[x];
      else
        (&RESULT(uint8_t, wave, lane))[e] = rows[first + spread * e][x];
  }
}

// The bytes of a lane's access that can matter to the kernel.
static uint32_t wanted_bytes(const struct wave *wave, const struct site *site, uint32_t lane) {
  uint64_t wanted = site->has_wanted_bytes ? wave->lanes[lane].wanted_bytes : site->bytes;
  return least(wanted, site->bytes);
}

// The first active lane speaks for its wave.
static void note_update(struct workgroup *group, struct wave *wave, uint32_t lane, uint64_t address,
                        bool has_changed) {
  if (has_changed || lane == __builtin_ctzll(wave->active))
    note_poll(group, wave, address, has_changed);
}

static void access_array(struct workgroup *group, struct wave *wave, const struct site *site,
                         uint32_t lane, uint64_t address, uint8_t *data, uint32_t bytes,
                         enum access access) {
  const struct launch *launch = group->launch;
  bool is_store = access != LOAD;
  uint32_t wanted = least(wanted_bytes(wave, site, lane), bytes);
  struct finding finding = {.kind = is_store ? "store-outside" : "load-outside",
                            .lane = lane, .address = address, .other = bytes};
  for (uint32_t i = 0; i < launch->region_count; i++) {
    const struct region *region = &launch->regions[i];
    // On gfx1250, a load may take the rest of an array's last dword if it has no use for it.
    uint64_t end = FAMILY == GFX1250 ? region->end + 3 & ~3ull : region->end;
    if (address < region->begin || address >= end || end - address < bytes ||
        (wanted && address + wanted > region->end))
      continue;
    if (is_store && !region->is_written) {
      finding.kind = "store-to-input";
    } else if (address & (site->alignment - 1)) {
      finding.kind = "misaligned", finding.other = site->alignment;
    } else {
      if (launch->shadow_count)
        check_array_access(group, wave, lane, address, access, data, wanted);
      if (access == ATOMIC)
        return note_update(group, wave, lane, address, update_atomically(site, (void *)address, data));
      return is_store ? move((void *)address, data, bytes) : move(data, (const void *)address, bytes);
    }
  }
  fail(group, wave, finding);
}

void mxsim_global_load(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane)
  access_array(group, wave, site, lane, OPERAND(uint64_t, wave, lane, 0),
               &RESULT(uint8_t, wave, lane), site->bytes, LOAD);
  wave->batches += FAMILY != SM_90;
  if (site->element_bytes)
    transpose(group, wave, site);
}

void mxsim_global_store(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane)
  access_array(group, wave, site, lane, OPERAND(uint64_t, wave, lane, 1),
               &OPERAND(uint8_t, wave, lane, 0), site->bytes, STORE);
  wave->batches += FAMILY != SM_90;
}

// An atomic or volatile load. Its lanes want no bytes, so it races with nothing.
RARE void mxsim_global_poll(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) wave->lanes[lane].wanted_bytes = 0;
  mxsim_global_load(group, wave, site);
  note_poll(group, wave, OPERAND(uint64_t, wave, __builtin_ctzll(wave->active), 0), false);
}

RARE void mxsim_global_atomic(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) {
    access_array(group, wave, site, lane, OPERAND(uint64_t, wave, lane, 1),
                 &OPERAND(uint8_t, wave, lane, 0), site->bytes, ATOMIC);
    RESULT(uint64_t, wave, lane) = OPERAND(uint64_t, wave, lane, 0);
  }
  wave->batches += FAMILY != SM_90;
}

// Hardware checks a wide access dword by dword, and a dword must fit entirely. The dwords count from
// the start of the access, whatever its alignment.
static uint32_t bytes_in_range(uint64_t offset, uint64_t size, uint32_t bytes) {
  if (offset + bytes <= size)
    return bytes;
  return offset < size ? (size - offset) & ~3u : 0;
}

static bool is_range_of_bytes(const struct descriptor *buffer) {
  enum { CDNA_FORMAT = 0xF << 15, RDNA_FORMAT = 0x3F << 12, RDNA_CHECK_IN_BYTES = 3 << 28 };
  enum { GFX1250_SWIZZLE = 1, GFX1250_CHECK_STRIDE = 2 };
  if (buffer->stride)
    return false;
  if (FAMILY == GFX1250)
    return !(buffer->flags & (GFX1250_SWIZZLE | GFX1250_CHECK_STRIDE));
  if (IS_CDNA)
    return buffer->flags & CDNA_FORMAT;
  return buffer->flags & RDNA_FORMAT && (buffer->flags & RDNA_CHECK_IN_BYTES) == RDNA_CHECK_IN_BYTES;
}

static void access_buffer(struct workgroup *group, struct wave *wave, const struct site *site,
                          enum access access) {
  bool is_store = access != LOAD;
  uint64_t size_mask = (1ull << (FAMILY == GFX1250 ? 45 : 32)) - 1;
  FOR_ACTIVE_LANES(wave, lane) {
    const struct descriptor *buffer = &OPERAND(struct descriptor, wave, lane, is_store);
    uint32_t lane_offset = OPERAND(uint32_t, wave, lane, is_store + 1) + site->offset;
    uint64_t offset = (uint64_t)lane_offset + OPERAND(uint32_t, wave, lane, is_store + 2);
    uint32_t bytes = bytes_in_range(offset, buffer->size & size_mask, site->bytes);
    uint8_t *data = wave->lanes[lane].slots[is_store ? 0 : RESULT_SLOT];

    if (!is_range_of_bytes(buffer))
      return fail(group, wave, (struct finding){"bad-descriptor", .lane = lane, .other = buffer->flags});
    if (bytes != bytes_in_range(lane_offset, buffer->size & size_mask, site->bytes))
      return fail(group, wave, (struct finding){"clipped-by-scalar-offset", .lane = lane});
    // gfx1250's manual keeps the last dword that fits, and AMD's emulator does not.
    if (FAMILY == GFX1250 && bytes && bytes < site->bytes &&
        wanted_bytes(wave, site, lane) > (bytes -= 4))
      return fail(group, wave, (struct finding){"crosses-descriptor-end", .lane = lane,
                                                .address = buffer->base + offset,
                                                .other = site->bytes});
    if (!is_store)
      __builtin_memset(data, 0, SLOT_BYTES);
    if (bytes)
      access_array(group, wave, site, lane, buffer->base + offset, data, bytes, access);
    if (access == ATOMIC)
      RESULT(uint64_t, wave, lane) = bytes ? *(uint64_t *)data : 0;
  }
}

void mxsim_buffer_load(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_buffer(group, wave, site, LOAD);
  wave->batches++;
}

void mxsim_buffer_store(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_buffer(group, wave, site, STORE);
  wave->batches++;
}

RARE void mxsim_buffer_atomic(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_buffer(group, wave, site, ATOMIC);
  wave->batches++;
}

INLINE bool fits_lds(struct workgroup *group, struct wave *wave, const struct site *site,
                     uint32_t lane, uint32_t address) {
  if ((uint64_t)address + site->bytes > group->launch->lds_bytes)
    fail(group, wave, (struct finding){"outside-lds", .lane = lane, .address = address,
                                       .other = site->bytes});
  else if (address & (site->alignment - 1))
    fail(group, wave, (struct finding){"misaligned", .lane = lane, .address = address,
                                       .other = site->alignment});
  return !group->has_failed;
}

// A copy's load is finished by the wait for that copy, and so is kept apart from the wave's own.
static uint32_t exchange_unfinished_load(struct wave *wave, uint32_t interval) {
  uint32_t before = wave->unfinished_load;
  wave->unfinished_load = interval;
  return before;
}

// The wave names one address in LDS, and its lanes write one after another from there.
void mxsim_buffer_copy(struct workgroup *group, struct wave *wave, const struct site *site) {
  uint32_t addresses[WAVE_SIZE], first = __builtin_ctzll(wave->active);
  uint32_t base = OPERAND(uint32_t, wave, first, 3), pitch = site->bytes == 4 ? 4 : 16;
  FOR_ACTIVE_LANES(wave, lane) {
    if (OPERAND(uint32_t, wave, lane, 3) != base)
      return fail(group, wave, (struct finding){"divergent-lds-base", .lane = lane, .other = first});
    addresses[lane] = base + site->offset + lane * pitch;
    if (!fits_lds(group, wave, site, lane, addresses[lane]))
      return;
  }
  uint32_t own_load = exchange_unfinished_load(wave, NO_INTERVAL);
  access_buffer(group, wave, site, LOAD);
  if (!group->has_failed)
    start_copy(group, wave, site, addresses, exchange_unfinished_load(wave, own_load));
  wave->batches++;
}

// cp.async: each lane names both ends, and how many bytes it reads. Zeros fill the rest.
void mxsim_global_copy(struct workgroup *group, struct wave *wave, const struct site *site) {
  uint32_t addresses[WAVE_SIZE], own_load = exchange_unfinished_load(wave, NO_INTERVAL);
  FOR_ACTIVE_LANES(wave, lane) {
    uint64_t source = OPERAND(uint64_t, wave, lane, 1);
    uint32_t bytes = OPERAND(uint32_t, wave, lane, 2);
    uint8_t *data = __builtin_memset(&RESULT(uint8_t, wave, lane), 0, SLOT_BYTES);
    if (bytes > site->bytes)
      fail(group, wave, (struct finding){"oversized-copy", .lane = lane, .other = bytes});
    else if (bytes)
      access_array(group, wave, site, lane, source, data, bytes, LOAD);
    if (!fits_lds(group, wave, site, lane, addresses[lane] = OPERAND(uint32_t, wave, lane, 0)))
      return;
  }
  start_copy(group, wave, site, addresses, exchange_unfinished_load(wave, own_load));
}

void access_lds(struct workgroup *group, struct wave *wave, const struct site *site, bool is_store) {
  FOR_ACTIVE_LANES(wave, lane)
  if (!fits_lds(group, wave, site, lane, OPERAND(uint32_t, wave, lane, is_store)))
    return;
  wave->has_unfenced_lds_access = true;
  if (is_store)
    wave->unfinished_load = NO_INTERVAL;
  if (group->launch->is_checking)
    check_lds_access(group, wave, site, is_store);
  FOR_ACTIVE_LANES(wave, lane) {
    uint8_t *place = group->lds + OPERAND(uint32_t, wave, lane, is_store);
    if (is_store)
      move(place, &OPERAND(uint8_t, wave, lane, 0), site->bytes);
    else
      move(&RESULT(uint8_t, wave, lane), place, site->bytes);
  }
}

void mxsim_lds_load(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_lds(group, wave, site, false);
  if (site->element_bytes)
    transpose(group, wave, site);
}

RARE void mxsim_lds_atomic(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane)
  if (!fits_lds(group, wave, site, lane, OPERAND(uint32_t, wave, lane, 1)))
    return;
  wave->has_unfenced_lds_access = true;
  if (group->launch->is_checking)
    check_lds_atomic(group, wave, site);
  FOR_ACTIVE_LANES(wave, lane) {
    update_atomically(site, group->lds + OPERAND(uint32_t, wave, lane, 1), wave->lanes[lane].slots[0]);
    RESULT(uint64_t, wave, lane) = OPERAND(uint64_t, wave, lane, 0);
  }
}

void mxsim_lds_store(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_lds(group, wave, site, true);
}
