// The checking mode. Two LDS accesses race if different waves make them between the same two
// barriers, so a race is found in whichever order the waves happen to run.
#include "simulator.h"

enum { BANKS = 32 };

static uint32_t lowest(uint32_t waves) { return __builtin_ctz(waves); }

static void check_lds_byte(struct workgroup *group, struct wave *wave, uint32_t lane,
                           uint32_t address, const uint8_t *stored) {
  struct lds_history *past = &group->history[address];
  uint32_t me = 1u << wave->number;
  uint32_t writers = past->written_in == group->interval ? past->writers : 0;
  uint32_t readers = past->read_in == group->interval ? past->readers : 0;
  const char *kind = NULL;
  uint32_t others = writers & ~me;
  int32_t other_site = past->write_site;

  if (!stored) {
    if (others)
      kind = "read-after-write";
    else if (past->written_in < group->first_interval)
      kind = "never-written", other_site = 0;
    past->read_in = group->interval, past->readers = readers | me, past->read_site = wave->site;
  } else {
    if (readers & ~me)
      kind = "write-after-read", others = readers & ~me, other_site = past->read_site;
    else if (others && *stored != group->lds[address]) // waves that hold copies may all store them
      kind = "write-after-write";
    past->written_in = group->interval, past->writers = writers | me, past->write_site = wave->site;
  }
  if (kind)
    note(group, wave, (struct finding){kind, .address = address, .lane = lane,
                                       .other_site = other_site, .other = others ? lowest(others) : 0});
}

// Which of the groups that LDS serves in turn a lane belongs to.
static uint32_t lane_group(enum family family, uint32_t bytes, uint32_t lane) {
  if (bytes <= 8)
    return bytes <= 4 ? 0 : lane / 16;
  // RDNA3 pairs lanes 0-3 with 20-23, 4-7 with 16-19, and so on.
  return family == RDNA3 ? (lane / 4 ^ lane / 16) % 4 : lane / 8;
}

// A bank gives one dword a cycle to a group; lanes that want the same dword share it.
static uint32_t conflict_cycles(const struct launch *launch, const struct wave *wave, uint32_t bytes,
                                int slot) {
  uint32_t wanted[4][BANKS][WAVE_SIZE], most[4] = {0};
  uint8_t counts[4][BANKS] = {0};
  FOR_ACTIVE_LANES(wave, lane) {
    uint32_t group = lane_group(launch->family, bytes, lane);
    uint32_t first = OPERAND(uint32_t, wave, lane, slot) / 4;
    for (uint32_t dword = first; dword < first + (bytes + 3) / 4; dword++) {
      uint32_t *dwords = wanted[group][dword % BANKS], seen = 0;
      uint8_t *count = &counts[group][dword % BANKS];
      while (seen < *count && dwords[seen] != dword)
        seen++;
      if (seen == *count)
        dwords[(*count)++] = dword;
      most[group] = seen > most[group] ? seen : most[group];
    }
  }
  return most[0] + most[1] + most[2] + most[3];
}

void check_lds_access(struct workgroup *group, struct wave *wave, const struct site *site,
                      bool is_store) {
  FOR_ACTIVE_LANES(wave, lane) {
    uint32_t address = OPERAND(uint32_t, wave, lane, is_store);
    for (uint32_t byte = 0; byte < site->bytes; byte++)
      check_lds_byte(group, wave, lane, address + byte,
                     is_store ? wave->lanes[lane].slots[0] + byte : NULL);
  }
  group->worker->conflict_cycles[wave->site] +=
      conflict_cycles(group->launch, wave, site->bytes, is_store);
}

void check_writers(struct workgroup *group, struct wave *wave, uint32_t lane,
                   const struct region *region, uint64_t address, uint32_t bytes) {
  uint32_t me = group->number + 1;
  for (uint64_t byte = address; byte < address + bytes; byte++) {
    uint32_t before = __atomic_exchange_n(&region->writers[byte - region->begin], me, __ATOMIC_RELAXED);
    if (before && before != me)
      note(group, wave, (struct finding){"two-workgroups", .address = byte, .lane = lane,
                                         .other = before - 1});
  }
}

// Every wave waits at a barrier or has ended.
void check_barrier(struct workgroup *group) {
  const struct wave *waves = group->waves, *end = waves + group->launch->waves, *waiting = waves;
  while (!waiting->is_at_barrier)
    waiting++;
  bool is_fenced = true;
  for (const struct wave *wave = waves; wave < end; wave++) {
    if (wave->site != waiting->site)
      note(group, waiting, (struct finding){"barrier-not-reached", .other = wave->number});
    is_fenced &= !wave->has_unfenced_lds_access;
  }
  // The instruction itself waits for no access, so without a fence it separates nothing.
  group->interval += is_fenced;
}
