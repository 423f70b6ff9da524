// Accesses to arrays and to LDS. None reaches the host's memory unchecked.
#include "simulator.h"

EXPORT handler mxsim_global_load, mxsim_global_store, mxsim_buffer_load, mxsim_buffer_store,
    mxsim_lds_load, mxsim_lds_store;

// The instrumented kernel builds this in place of the hardware's 128 bits.
struct descriptor {
  uint64_t base, size, flags, stride;
};

static inline void move(void *to, const void *from, uint32_t bytes) {
  if (bytes == 16)
    copy_bytes(to, from, 16);
  else
    copy_bytes(to, from, bytes);
}

static void access_array(struct workgroup *group, struct wave *wave, uint32_t lane, uint64_t address,
                         uint8_t *data, uint32_t bytes, uint32_t alignment, bool is_store) {
  const struct launch *launch = group->launch;
  struct finding finding = {.kind = is_store ? "store-outside" : "load-outside",
                            .lane = lane, .address = address, .other = bytes};
  for (uint32_t i = 0; i < launch->region_count; i++) {
    const struct region *region = &launch->regions[i];
    if (address < region->begin || address >= region->end || region->end - address < bytes)
      continue;
    if (is_store && !region->is_written) {
      finding.kind = "store-to-input";
    } else if (address & (alignment - 1)) {
      finding.kind = "misaligned", finding.other = alignment;
    } else if (is_store) {
      if (region->writers)
        check_writers(group, wave, lane, region, address, bytes);
      return move((void *)address, data, bytes);
    } else {
      return move(data, (const void *)address, bytes);
    }
  }
  fail(group, wave, finding);
}

void mxsim_global_load(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane)
  access_array(group, wave, lane, OPERAND(uint64_t, wave, lane, 0), &RESULT(uint8_t, wave, lane),
               site->bytes, site->alignment, false);
}

void mxsim_global_store(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane)
  access_array(group, wave, lane, OPERAND(uint64_t, wave, lane, 1), &OPERAND(uint8_t, wave, lane, 0),
               site->bytes, site->alignment, true);
}

// Hardware checks a wide access dword by dword, and a dword must fit entirely.
static uint32_t bytes_in_range(uint64_t offset, uint32_t size, uint32_t bytes) {
  if (offset + bytes <= size)
    return bytes;
  return offset < size ? (size - offset) & ~3u : 0;
}

static void access_buffer(struct workgroup *group, struct wave *wave, const struct site *site,
                          bool is_store) {
  enum { FORMAT_BITS = 0x3F << 12, CHECK_IN_BYTES = 3 << 28 };
  FOR_ACTIVE_LANES(wave, lane) {
    const struct descriptor *buffer = &OPERAND(struct descriptor, wave, lane, is_store);
    uint32_t lane_offset = OPERAND(uint32_t, wave, lane, is_store + 1);
    uint64_t offset = (uint64_t)lane_offset + OPERAND(uint32_t, wave, lane, is_store + 2);
    uint32_t bytes = bytes_in_range(offset, buffer->size, site->bytes);
    uint8_t *data = wave->lanes[lane].slots[is_store ? 0 : RESULT_SLOT];

    if (!(buffer->flags & FORMAT_BITS) || (buffer->flags & CHECK_IN_BYTES) != CHECK_IN_BYTES ||
        buffer->stride)
      return fail(group, wave, (struct finding){"bad-descriptor", .lane = lane, .other = buffer->flags});
    if (bytes != bytes_in_range(lane_offset, buffer->size, site->bytes))
      return fail(group, wave, (struct finding){"clipped-by-scalar-offset", .lane = lane});
    if (!is_store)
      __builtin_memset(data, 0, SLOT_BYTES);
    if (bytes)
      access_array(group, wave, lane, buffer->base + offset, data, bytes, site->alignment, is_store);
  }
}

void mxsim_buffer_load(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_buffer(group, wave, site, false);
}

void mxsim_buffer_store(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_buffer(group, wave, site, true);
}

static void access_lds(struct workgroup *group, struct wave *wave, const struct site *site,
                       bool is_store) {
  FOR_ACTIVE_LANES(wave, lane) {
    uint32_t address = OPERAND(uint32_t, wave, lane, is_store);
    struct finding finding = {.lane = lane, .address = address, .other = site->alignment};
    if ((uint64_t)address + site->bytes > group->launch->lds_bytes)
      finding.kind = "outside-lds", finding.other = site->bytes;
    else if (address & (site->alignment - 1))
      finding.kind = "misaligned";
    if (finding.kind)
      return fail(group, wave, finding);
  }
  wave->has_unfenced_lds_access = true;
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
}

void mxsim_lds_store(struct workgroup *group, struct wave *wave, const struct site *site) {
  access_lds(group, wave, site, true);
}
