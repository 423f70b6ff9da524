// The checks of LDS and barriers. Two accesses race if different waves make them between the same
// two barriers, so a race is found in whichever order the waves happen to run.
#include "simulator.h"

static const char RAW[] = "read-after-write", WAR[] = "write-after-read", WAW[] = "write-after-write";

static bool by_another_wave(const struct accesses *past, const struct workgroup *group,
                            const struct wave *wave) {
  return past->interval == group->interval && past->waves & ~(1u << wave->number);
}

static struct accesses access_by(const struct workgroup *group, const struct wave *wave,
                                 uint32_t lane, int32_t site) {
  return (struct accesses){group->interval, 1u << wave->number, wave->lds_accesses,
                           site,            wave->number,       lane};
}

static void remember(struct accesses *past, const struct workgroup *group, const struct wave *wave,
                     uint32_t lane, int32_t site) {
  if (by_another_wave(past, group, wave))
    past->waves |= 1u << wave->number;
  else
    *past = access_by(group, wave, lane, site);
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

// An access touches bytes that a copy is writing. If the copy is another wave's, and this wave has
// not started its own part of it or has already waited for that, a barrier is missing, not a wait.
static void too_early(struct workgroup *group, const struct wave *wave, uint32_t lane,
                      uint32_t address, bool is_store) {
  const struct arrival *arrival = &group->arrivals[address];
  const struct accesses *start = &arrival->start;
  bool is_own = group->copiers[address] >> wave->number & 1;
  if (!is_own && (start->count > wave->lds_accesses || arrival->batch < wave->awaited_batches))
    return race(group, wave, lane, address, start, is_store ? WAW : RAW, is_store ? WAW : WAR);
  uint32_t copier = is_own ? wave->number : __builtin_ctz(group->copiers[address]);
  note(group, wave, (struct finding){is_store ? "write-before-wait" : "read-before-wait",
                                     .address = address, .lane = lane,
                                     .other_site = start->site, .other = copier});
}

INLINE void check_read(struct workgroup *group, struct wave *wave, uint32_t lane, uint32_t address) {
  const struct accesses *writes = &group->history[address].writes;
  if (group->copiers[address])
    too_early(group, wave, lane, address, false);
  else if (by_another_wave(writes, group, wave))
    race(group, wave, lane, address, writes, RAW, WAR);
  else if (writes->interval < group->first_interval)
    note(group, wave, (struct finding){"never-written", .address = address, .lane = lane});
}

// Waves that hold the same part of a tile may all write it.
INLINE void check_write(struct workgroup *group, struct wave *wave, uint32_t lane, uint32_t address,
                        uint8_t value) {
  const struct lds_history *past = &group->history[address];
  uint32_t copiers = group->copiers[address];
  if (copiers && (copiers >> wave->number & 1 || value != group->arriving[address]))
    too_early(group, wave, lane, address, true);
  else if (by_another_wave(&past->reads, group, wave))
    race(group, wave, lane, address, &past->reads, WAR, RAW);
  else if (!copiers && by_another_wave(&past->writes, group, wave) && value != group->lds[address])
    race(group, wave, lane, address, &past->writes, WAW, WAW);
}

void check_lds_access(struct workgroup *group, struct wave *wave, const struct site *site,
                      bool is_store) {
  wave->lds_accesses++;
  if (is_store && group->worker->suspects)
    group->worker->suspects[wave->site].storers |= 1u << wave->number;
  FOR_ACTIVE_LANES(wave, lane) {
    uint32_t first = OPERAND(uint32_t, wave, lane, is_store);
    for (uint32_t address = first; address < first + site->bytes; address++) {
      struct lds_history *past = &group->history[address];
      if (is_store)
        check_write(group, wave, lane, address, wave->lanes[lane].slots[0][address - first]);
      else
        check_read(group, wave, lane, address);
      remember(is_store ? &past->writes : &past->reads, group, wave, lane, wave->site);
    }
  }
  group->worker->conflict_cycles[wave->site] +=
      conflict_cycles(wave, site->bytes, is_store);
}

// An atomic reads and writes, but two never race. Their bank conflicts are not counted.
RARE void check_lds_atomic(struct workgroup *group, struct wave *wave, const struct site *site) {
  wave->lds_accesses++;
  if (group->worker->suspects)
    group->worker->suspects[wave->site].storers |= 1u << wave->number;
  FOR_ACTIVE_LANES(wave, lane) {
    uint32_t first = OPERAND(uint32_t, wave, lane, 1);
    for (uint32_t address = first; address < first + site->bytes; address++) {
      struct lds_history *past = &group->history[address];
      if (past->writes.interval != group->interval ||
          group->launch->sites[past->writes.site].execute != site->execute)
        check_read(group, wave, lane, address);
      if (by_another_wave(&past->reads, group, wave))
        race(group, wave, lane, address, &past->reads, WAR, RAW);
      remember(&past->writes, group, wave, lane, wave->site);
    }
  }
}

// A copy may write at any time from its start to its wait. It is checked as a write at its start,
// marks its bytes while it is under way, and is remembered as a write at its wait.
void check_copy(struct workgroup *group, struct wave *wave, const struct copy *copy) {
  wave->lds_accesses++;
  FOR_ACTIVE_LANES(copy, lane)
  for (uint32_t byte = 0; byte < group->launch->sites[copy->site].bytes; byte++) {
    uint32_t address = copy->addresses[lane] + byte;
    check_write(group, wave, lane, address, wave->lanes[lane].slots[RESULT_SLOT][byte]);
    group->copiers[address] |= 1u << wave->number;
    group->arrivals[address] = (struct arrival){access_by(group, wave, lane, copy->site), copy->batch};
  }
}

void check_landing(struct workgroup *group, struct wave *wave, const struct copy *copy) {
  FOR_ACTIVE_LANES(copy, lane)
  for (uint32_t byte = 0; byte < group->launch->sites[copy->site].bytes; byte++) {
    uint32_t address = copy->addresses[lane] + byte;
    group->copiers[address] &= ~(1u << wave->number);
    remember(&group->history[address].writes, group, wave, lane, copy->site);
  }
}

// Every wave waits at a barrier or has ended.
void check_barrier(struct workgroup *group) {
  const struct wave *waves = group->waves, *end = waves + group->launch->waves, *waiting = waves;
  while (!waiting->is_at_barrier)
    waiting++;
  bool is_fenced = true;
  for (const struct wave *wave = waves; wave < end; wave++) {
    if (wave->site != waiting->site && !wave->meets_any_barrier)
      note(group, waiting, (struct finding){"barrier-not-reached", .other = wave->number});
    is_fenced &= !wave->has_unfenced_lds_access;
  }
  // The instruction itself waits for no access, so without a fence it separates nothing.
  group->interval += is_fenced;
  order_array_accesses(group);
}
