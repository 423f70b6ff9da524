// The checking mode. Two LDS accesses race if different waves make them between the same two
// barriers, so a race is found in whichever order the waves happen to run.
#include "simulator.h"

enum { BANKS = 32 };

static bool by_another_wave(const struct accesses *past, const struct workgroup *group,
                            const struct wave *wave) {
  return past->interval == group->interval && past->waves & ~(1u << wave->number);
}

static void remember(struct accesses *past, const struct workgroup *group, const struct wave *wave,
                     uint32_t lane) {
  if (by_another_wave(past, group, wave))
    past->waves |= 1u << wave->number;
  else
    *past = (struct accesses){group->interval, 1u << wave->number, wave->lds_accesses,
                              wave->site,      wave->number,       lane};
}

// Blames the access that comes later in the program, whichever of the two ran first.
static void race(struct workgroup *group, const struct wave *wave, uint32_t lane, uint32_t address,
                 const struct accesses *past, const char *kind, const char *reverse_kind) {
  if (past->count <= wave->lds_accesses)
    note(group, wave, (struct finding){kind, .address = address, .lane = lane,
                                       .other_site = past->site, .other = past->wave});
  else
    record(group, (struct finding){reverse_kind, .address = address, .site = past->site,
                                   .wave = past->wave, .lane = past->lane,
                                   .other_site = wave->site, .other = wave->number});
}

static void check_lds_byte(struct workgroup *group, struct wave *wave, uint32_t lane,
                           uint32_t address, const uint8_t *stored) {
  static const char RAW[] = "read-after-write", WAR[] = "write-after-read",
                    WAW[] = "write-after-write";
  struct accesses *reads = &group->history[address].reads, *writes = &group->history[address].writes;
  if (!stored) {
    if (by_another_wave(writes, group, wave))
      race(group, wave, lane, address, writes, RAW, WAR);
    else if (writes->interval < group->first_interval)
      note(group, wave, (struct finding){"never-written", .address = address, .lane = lane});
  } else if (by_another_wave(reads, group, wave)) {
    race(group, wave, lane, address, reads, WAR, RAW);
  } else if (by_another_wave(writes, group, wave) && *stored != group->lds[address]) {
    // Waves that hold copies of a tile may all store them.
    race(group, wave, lane, address, writes, WAW, WAW);
  }
  remember(stored ? writes : reads, group, wave, lane);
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
  wave->lds_accesses++;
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
