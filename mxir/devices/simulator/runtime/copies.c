// Asynchronous copies into LDS. A wave's copies fall into batches, which complete in order, and a
// wait names how many of the newest batches may still be under way. For AMD's `vmcnt`, each access
// to an array is a batch of its own. On NVIDIA's chips, a commit ends one.
//
// From its start to the wait that covers it, a copy's bytes in LDS are NaNs. So a wait that is
// missing gives wrong numbers even without the checks.
#include "simulator.h"

EXPORT handler mxsim_wait_for_copies, mxsim_mark, mxsim_wait_for_mark;

static void land_oldest(struct workgroup *group, struct wave *wave) {
  const struct copy *copy = &group->copies[wave->number][wave->landed_copies++ % MAX_COPIES];
  uint32_t bytes = group->launch->sites[copy->site].bytes;
  FOR_ACTIVE_LANES(copy, lane)
  move(group->lds + copy->addresses[lane], group->arriving + copy->addresses[lane], bytes);
  if (group->launch->is_checking)
    check_landing(group, wave, copy);
}

void start_copy(struct workgroup *group, struct wave *wave, const struct site *site,
                const uint32_t addresses[WAVE_SIZE], uint32_t unfinished_load) {
  // Hardware stalls a wave long before it has this many under way.
  if (wave->started_copies - wave->landed_copies == MAX_COPIES)
    land_oldest(group, wave);
  struct copy *copy = &group->copies[wave->number][wave->started_copies++ % MAX_COPIES];
  copy->active = wave->active, copy->batch = wave->batches, copy->site = wave->site;
  copy->unfinished_load = unfinished_load;
  copy_bytes(copy->addresses, addresses, sizeof copy->addresses);
  if (group->launch->is_checking)
    check_copy(group, wave, copy);
  static const uint32_t NANS[] = {~0u, ~0u, ~0u, ~0u};
  FOR_ACTIVE_LANES(wave, lane) {
    move(group->arriving + addresses[lane], &RESULT(uint8_t, wave, lane), site->bytes);
    move(group->lds + addresses[lane], NANS, site->bytes);
  }
}

void land_copies(struct workgroup *group, struct wave *wave, uint64_t before_batch) {
  if (before_batch > wave->awaited_batches)
    wave->awaited_batches = before_batch;
  while (wave->landed_copies != wave->started_copies &&
         group->copies[wave->number][wave->landed_copies % MAX_COPIES].batch < before_batch)
    land_oldest(group, wave);
}

void mxsim_wait_for_copies(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (wave->batches > site->pending)
    land_copies(group, wave, wave->batches - site->pending);
}

// LLVM turns marks into counts. A wait names how many of the newest may still be under way.
RARE void mxsim_mark(struct workgroup *group, struct wave *wave, const struct site *site) {
  wave->marks[wave->mark_count++ % MAX_MARKS] = wave->batches;
}

RARE void mxsim_wait_for_mark(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (wave->mark_count > site->pending)
    land_copies(group, wave, wave->marks[(wave->mark_count - 1 - site->pending) % MAX_MARKS]);
}
