// Runs workgroups: the lanes of a wave in step, and each wave until it meets a barrier.
#include "simulator.h"

enum { FINISHED = INT32_MAX };

EXPORT const uint64_t mxsim_workgroup_bytes = sizeof(struct workgroup);

EXPORT void mxsim_wait(struct lane *lane, int32_t site) {
  lane->site = site;
  switch_fiber(&lane->stack_pointer, lane->next->stack_pointer);
}

static void run_lane(struct lane *lane) {
  lane->launch->kernel(lane, lane->launch->arguments);
  mxsim_wait(lane, FINISHED);
}

void record_for(struct workgroup *group, uint64_t workgroup, struct finding finding) {
  struct worker *worker = group->worker;
  finding.workgroup = workgroup;
  for (uint32_t i = 0; i < worker->finding_count; i++) {
    const struct finding *known = &worker->findings[i];
    if (known->kind == finding.kind && known->site == finding.site &&
        known->other_site == finding.other_site)
      return;
  }
  // The last place is kept for the finding that ends the launch.
  if (worker->finding_count < MAX_FINDINGS - !group->has_failed)
    worker->findings[worker->finding_count++] = finding;
}

void record(struct workgroup *group, struct finding finding) {
  record_for(group, group->number, finding);
}

void note(struct workgroup *group, const struct wave *wave, struct finding finding) {
  finding.wave = wave->number;
  finding.site = wave->site;
  record(group, finding);
}

void fail(struct workgroup *group, const struct wave *wave, struct finding finding) {
  if (group->has_failed)
    return;
  group->has_failed = true;
  note(group, wave, finding);
}

bool has_all_lanes(struct workgroup *group, const struct wave *wave) {
  if (wave->active == ALL_LANES)
    return true;
  fail(group, wave, (struct finding){"inactive-lanes", .lane = __builtin_ctzll(~wave->active)});
  return false;
}

// Sites are numbered in the order of the code, and every loop ends with one. So when the lanes at
// the lowest site go first, lanes that took different branches meet again where the branches do.
static void advance(struct workgroup *group, struct wave *wave) {
  struct lane *last = &group->scheduler;
  FOR_ACTIVE_LANES(wave, lane) last = last->next = &wave->lanes[lane];
  last->next = &group->scheduler;
  switch_fiber(&group->scheduler.stack_pointer, group->scheduler.next->stack_pointer);

  int32_t lowest = FINISHED;
  uint64_t active = 0;
  for (uint32_t lane = 0; lane < WAVE_SIZE; lane++) {
    int32_t site = wave->lanes[lane].site;
    if (site < lowest)
      lowest = site, active = 0;
    active |= (uint64_t)(site == lowest) << lane;
  }
  wave->site = lowest, wave->active = active;
}

static void run_to_barrier(struct workgroup *group, struct wave *wave) {
  wave->is_at_barrier = wave->meets_any_barrier = false;
  while (wave->site != FINISHED && !wave->is_at_barrier && !group->has_failed) {
    advance(group, wave);
    if (wave->site != FINISHED) {
      const struct site *site = &group->launch->sites[wave->site];
      site->execute(group, wave, site);
    }
  }
}

static void start_workgroup(struct workgroup *group) {
  const struct launch *launch = group->launch;
  // LDS starts out as NaNs, so that a read of stale data shows even without the checks.
  __builtin_memset(group->lds, 0xFF, launch->lds_bytes);
  group->first_interval = ++group->interval;
  group->memory_interval = group->ordered_loads = group->ordered_stores = 0;
  group->acquired = group->place = group->is_waiting = 0;

  uint8_t *stack_top = group->worker->stacks;
  for (uint32_t number = 0; number < launch->waves; number++) {
    struct wave *wave = &group->waves[number];
    wave->number = number;
    wave->active = ALL_LANES;
    wave->batches = wave->awaited_batches = wave->mark_count = 0;
    wave->site = 0;
    wave->has_unfenced_lds_access = false;
    wave->lds_accesses = wave->acquired_stores = 0;
    wave->unfinished_load = wave->unfinished_store = NO_INTERVAL;
    FOR_ACTIVE_LANES(wave, lane) {
      wave->lanes[lane].launch = launch;
      start_fiber(&wave->lanes[lane], stack_top += launch->stack_bytes, run_lane);
    }
  }
}

// Until it ends, or pauses to wait for another workgroup.
static void run_workgroup(struct workgroup *group) {
  const struct launch *launch = group->launch;
  for (;; group->place = 0, group->is_waiting = false) {
    for (; group->place < launch->waves; group->place++) {
      struct wave *wave = &group->waves[launch->wave_order[group->place]];
      run_to_barrier(group, wave);
      if (group->worker->is_paused)
        return;
      group->is_waiting |= wave->is_at_barrier;
    }
    if (!group->is_waiting || group->has_failed)
      break;
    if (launch->is_checking)
      check_barrier(group);
  }
  for (uint32_t number = 0; number < launch->waves; number++)
    land_copies(group, &group->waves[number], UINT64_MAX);
}

// Several threads may call this with one launch. A worker that is paused goes on where it was.
EXPORT void mxsim_run(struct launch *launch, struct worker *worker) {
  struct workgroup *group = worker->workgroup;
  group->launch = launch;
  group->worker = worker;
  while (!__atomic_load_n(&launch->must_stop, __ATOMIC_RELAXED)) {
    if (!worker->is_paused) {
      uint64_t place = __atomic_fetch_add(&launch->next_workgroup, 1, __ATOMIC_RELAXED);
      if (place >= launch->workgroup_count)
        return;
      group->number = launch->chosen ? launch->chosen[place] : place;
      if (launch->takes_turns)
        launch->idle_polls = 0;
      start_workgroup(group);
    }
    worker->is_paused = false;
    run_workgroup(group);
    if (worker->is_paused)
      return;
    if (group->has_failed)
      __atomic_fetch_or(&launch->must_stop, FAILED, __ATOMIC_RELAXED);
  }
}

EXPORT handler mxsim_end_of_iteration, mxsim_barrier, mxsim_any_barrier, mxsim_fence, mxsim_promise,
    mxsim_thread_id, mxsim_workgroup_id, mxsim_permute, mxsim_first_lane;

void mxsim_end_of_iteration(struct workgroup *group, struct wave *wave, const struct site *site) {
  // Only an interrupt stops a workgroup half way, so the first one to fail always reports.
  group->has_failed |= __atomic_load_n(&group->launch->must_stop, __ATOMIC_RELAXED) & INTERRUPTED;
}

void mxsim_barrier(struct workgroup *group, struct wave *wave, const struct site *site) {
  wave->is_at_barrier = true;
}

// A barrier in a ping-pong kernel, where waves at different barriers may meet.
void mxsim_any_barrier(struct workgroup *group, struct wave *wave, const struct site *site) {
  wave->is_at_barrier = wave->meets_any_barrier = true;
}

void mxsim_fence(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (site->orders & RELEASES_LDS)
    wave->has_unfenced_lds_access = false;
  if (site->orders & RELEASES_MEMORY)
    wave->unfinished_load = wave->unfinished_store = NO_INTERVAL;
  if (site->orders & ACQUIRES_MEMORY)
    wave->acquired_stores = group->ordered_stores;
  if (site->orders & RELEASES_DEVICE && group->launch->released)
    group->launch->released[group->number] = ++group->launch->clock;
  if (site->orders & ACQUIRES_DEVICE && group->launch->released)
    group->acquired = ++group->launch->clock;
}

// Each lane has a tile's origin along an axis, and the size of that axis.
void mxsim_promise(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) {
    int64_t origin = OPERAND(int32_t, wave, lane, 0), size = OPERAND(int32_t, wave, lane, 1);
    if (group->launch->is_checking && (origin < 0 || origin + site->room > size))
      return note(group, wave, (struct finding){"false-promise", .address = size, .other = origin});
  }
}

void mxsim_thread_id(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane)
  RESULT(uint32_t, wave, lane) = site->axis == 0 ? wave->number * WAVE_SIZE + lane : 0;
}

void mxsim_workgroup_id(struct workgroup *group, struct wave *wave, const struct site *site) {
  // z counts fastest and x slowest, as in the numbers that generated kernels give their tiles.
  uint64_t id = group->number;
  for (uint32_t axis = 2; axis > site->axis; axis--)
    id /= group->launch->grid[axis];
  FOR_ACTIVE_LANES(wave, lane) RESULT(uint32_t, wave, lane) = id % group->launch->grid[site->axis];
}

// ds_bpermute: each lane names the lane that it reads, as a byte address.
void mxsim_permute(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) {
    uint32_t source = OPERAND(uint32_t, wave, lane, 0) / 4 % WAVE_SIZE;
    RESULT(uint32_t, wave, lane) = wave->active >> source & 1 ? OPERAND(uint32_t, wave, source, 1) : 0;
  }
}

void mxsim_first_lane(struct workgroup *group, struct wave *wave, const struct site *site) {
  const uint8_t *first = wave->lanes[__builtin_ctzll(wave->active)].slots[0];
  FOR_ACTIVE_LANES(wave, lane) copy_bytes(&RESULT(uint8_t, wave, lane), first, SLOT_BYTES);
}

// v_perm_b32, which involves no other lane. Selectors 0 to 7 name a byte, 8 to 11 spread the sign
// of a 16-bit half, 12 gives zeros and any other gives ones.
EXPORT uint32_t mxsim_select_bytes(uint32_t high, uint32_t low, uint32_t selectors) {
  uint64_t bytes = (uint64_t)high << 32 | low;
  uint32_t result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    uint8_t selector = selectors >> shift;
    uint8_t byte = selector < 8    ? bytes >> 8 * selector
                   : selector < 12 ? -(bytes >> (16 * (selector - 8) + 15) & 1)
                                   : -(selector > 12);
    result |= (uint32_t)byte << shift;
  }
  return result;
}
