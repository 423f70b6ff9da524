// Races through arrays. Only fences for the whole device order two workgroups. Within one, each
// barrier ends an interval, and orders the accesses that their waves had finished before it: stores
// by a release fence, and loads also by a later store to LDS, which is how a tile's loads are used.
// To see another wave's store, a load also needs an acquire fence after the barrier, as its cache
// may be stale.
// An atomic counts as a store, but two atomics never race.
//
// Every store of the kernel covers whole granules, so a record for each granule is exact.
#include "simulator.h"

static const char LOAD_AFTER_STORE[] = "load-after-store", STORE_AFTER_LOAD[] = "store-after-load";
static const char STORE_AFTER_STORE[] = "store-after-store";
static const char SHARED_LOAD[] = "load-across-workgroups";
static const char ATOMIC_OF_WORKGROUP[] = "atomic-across-workgroups";
static const char ATOMIC_OF_WAVE[] = "atomic-across-waves";

// An access to one granule.
struct touch {
  struct workgroup *group;
  const struct wave *wave;
  uint32_t lane;
  uint64_t address;
};

// Other threads run other workgroups. Each records its access before it looks for theirs, so one
// of two that race sees the other.
INLINE struct toucher first_of(const struct touches *past) {
  struct toucher first;
  __atomic_load(&past->first, &first, __ATOMIC_SEQ_CST);
  return first;
}

// Gives the first workgroup that touched the granule, or no workgroup if this access is the first.
INLINE struct toucher claim(struct touches *past, struct touch touch) {
  struct toucher first = {0}, own = {touch.group->number + 1, touch.wave->site};
  __atomic_compare_exchange(&past->first, &first, &own, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  if (first.workgroup && first.workgroup != own.workgroup)
    __atomic_store_n(&past->second_workgroup, own.workgroup, __ATOMIC_SEQ_CST);
  return first;
}

// The waves other than this one whose accesses are not among those `ordered` before it.
INLINE uint32_t rivals(const struct touches *past, struct touch touch, uint32_t ordered) {
  return past->interval >= ordered ? past->waves & ~(1u << touch.wave->number) : 0;
}

INLINE void remember_touch(struct touches *past, struct touch touch, uint32_t ordered) {
  struct toucher own = {touch.group->number + 1, touch.wave->site};
  uint32_t others = rivals(past, touch, ordered);
  if (!others)
    __atomic_store(&past->first, &own, __ATOMIC_RELAXED);
  past->waves = others | 1u << touch.wave->number;
  past->interval = touch.group->memory_interval;
}

// Blames the access that comes later in the code, whichever of the two ran first.
RARE static void race_of_waves(struct touch touch, int32_t site, uint32_t waves, const char *kind,
                          const char *reverse_kind) {
  int32_t own = touch.wave->number, other = __builtin_ctz(waves);
  struct finding finding = {kind, .address = touch.address, .site = touch.wave->site, .wave = own,
                            .other_site = site, .other = other};
  if (site > finding.site)
    finding = (struct finding){reverse_kind, .address = touch.address, .site = site, .wave = other,
                               .other_site = finding.site, .other = own};
  struct suspect *suspects = touch.group->worker->suspects;
  if (!suspects || kind == STORE_AFTER_STORE)
    return record(touch.group, finding);
  bool is_load = kind == LOAD_AFTER_STORE;
  struct suspect *load = &suspects[is_load ? touch.wave->site : site];
  finding.workgroup = touch.group->number;
  if (!load->loaders)
    load->finding = finding;
  load->loaders |= is_load ? 1u << own : waves;
}

// Records one of the accesses that many workgroups may make.
INLINE void share(struct touches *past, struct touch touch, uint32_t ordered) {
  uint32_t first = claim(past, touch).workgroup;
  if (!first || first == touch.group->number + 1)
    remember_touch(past, touch, ordered);
}

// One more than the number of another workgroup that has touched the granule, or 0.
INLINE uint32_t stranger_in(const struct touches *past, struct toucher first, struct touch touch) {
  return first.workgroup == touch.group->number + 1
             ? __atomic_load_n(&past->second_workgroup, __ATOMIC_SEQ_CST)
             : first.workgroup;
}

// An atomic against `past` loads or stores, or one of those against past atomics. The finding is
// at the access that is not atomic.
RARE static void check_mixed(struct touch touch, const struct touches *past, uint32_t ordered,
                        bool is_atomic) {
  struct toucher first = first_of(past);
  uint32_t stranger = stranger_in(past, first, touch);
  uint32_t waves = first.workgroup ? rivals(past, touch, ordered) : 0;
  if (!stranger && !waves)
    return;
  struct party {
    uint64_t workgroup;
    int32_t wave, site;
  } own = {touch.group->number, touch.wave->number, touch.wave->site},
    other = {stranger ? stranger - 1 : own.workgroup, stranger ? 0 : __builtin_ctz(waves), first.site},
    plain = is_atomic ? other : own, atomic = is_atomic ? own : other;
  record_for(touch.group, plain.workgroup,
             (struct finding){stranger ? ATOMIC_OF_WORKGROUP : ATOMIC_OF_WAVE,
                              .address = touch.address, .site = plain.site, .wave = plain.wave,
                              .other_site = atomic.site,
                              .other = stranger ? atomic.workgroup : atomic.wave});
}

INLINE void check_load(struct touch touch, struct touches *loads, const struct touches *stores) {
  struct workgroup *group = touch.group;
  uint32_t me = group->number + 1, waves;
  share(loads, touch, group->ordered_loads);
  struct toucher storer = first_of(stores);
  if (storer.workgroup && storer.workgroup != me)
    note(group, touch.wave,
         (struct finding){SHARED_LOAD, .address = touch.address, .other_site = storer.site,
                          .other = storer.workgroup - 1});
  else if (storer.workgroup && (waves = rivals(stores, touch, touch.wave->acquired_stores)))
    race_of_waves(touch, storer.site, waves, LOAD_AFTER_STORE, STORE_AFTER_LOAD);
}

// As in LDS, waves may store the same value.
INLINE void check_store(struct touch touch, const struct touches *loads, struct touches *stores,
                        const uint8_t *value, uint32_t bytes) {
  struct workgroup *group = touch.group;
  struct toucher storer = claim(stores, touch);
  uint32_t me = group->number + 1, waves;
  if (storer.workgroup && storer.workgroup != me)
    return note(group, touch.wave,
                (struct finding){"two-workgroups", .address = touch.address, .lane = touch.lane,
                                 .other = storer.workgroup - 1});
  if ((waves = rivals(stores, touch, group->ordered_stores)))
    for (uint32_t byte = 0; byte < bytes; byte++)
      if (value[byte] != ((const uint8_t *)touch.address)[byte])
        race_of_waves(touch, storer.site, waves, STORE_AFTER_STORE, STORE_AFTER_STORE);
  remember_touch(stores, touch, group->ordered_stores);

  struct toucher loader = first_of(loads);
  uint32_t stranger = stranger_in(loads, loader, touch);
  if (stranger)
    record_for(group, stranger - 1, (struct finding){SHARED_LOAD, .address = touch.address,
                                                     .site = loader.site, .other = group->number,
                                                     .other_site = touch.wave->site});
  else if (loader.workgroup && (waves = rivals(loads, touch, group->ordered_loads)))
    race_of_waves(touch, loader.site, waves, STORE_AFTER_LOAD, LOAD_AFTER_STORE);
}

// Whether the other workgroups in a record have released their accesses, and this one has acquired
// since. Which address the two went through is not tracked. An atomic needs no release after it.
RARE static bool is_handed_over(const struct workgroup *group, const struct touches *past,
                                bool is_atomic) {
  uint32_t me = group->number + 1, touchers[] = {past->first.workgroup, past->second_workgroup};
  bool has_stranger = false;
  for (uint32_t i = 0; i < 2; i++)
    if (touchers[i] && touchers[i] != me) {
      has_stranger = true;
      if (!is_atomic && group->launch->released[touchers[i] - 1] <= past->time)
        return false;
    }
  return has_stranger && group->acquired > past->time;
}

// An access takes over the records that it replaces, and overlooks the others that were handed over.
RARE static void take_over(const struct workgroup *group, struct touches *records[3],
                           enum access access) {
  static struct touches none;
  for (enum access kind = LOAD; kind <= ATOMIC && records[kind]; kind++)
    if (is_handed_over(group, records[kind], kind == ATOMIC)) {
      if (kind == access || access == STORE)
        *records[kind] = none;
      else
        records[kind] = &none;
    }
  records[access]->time = group->launch->clock;
}

void check_array_access(struct workgroup *group, struct wave *wave, uint32_t lane, uint64_t address,
                        enum access access, const uint8_t *stored, uint32_t bytes) {
  const struct launch *launch = group->launch;
  uint32_t bits = launch->granule_bits;
  uint32_t *unfinished = access == LOAD ? &wave->unfinished_load : &wave->unfinished_store;
  for (uint32_t i = 0; i < launch->shadow_count; i++) {
    const struct shadow *shadow = &launch->shadows[i];
    uint64_t begin = address > shadow->begin ? address : shadow->begin;
    uint64_t end = least(address + bytes, shadow->end);
    if (begin >= end)
      continue;
    if (access != LOAD && group->worker->suspects)
      group->worker->suspects[wave->site].storers |= 1u << wave->number;
    *unfinished = least(*unfinished, group->memory_interval);
    for (uint64_t granule = begin >> bits; granule << bits < end; granule++) {
      struct touch touch = {group, wave, lane, granule << bits};
      uint64_t place = granule - (shadow->begin >> bits);
      struct touches *loads = &shadow->loads[place], *stores = &shadow->stores[place];
      struct touches *atomics = shadow->atomics ? &shadow->atomics[place] : NULL;
      if (launch->released) {
        struct touches *records[] = {loads, stores, atomics};
        take_over(group, records, access);
        loads = records[LOAD], stores = records[STORE], atomics = records[ATOMIC];
      }
      if (access == ATOMIC) {
        share(atomics, touch, group->ordered_stores);
        check_mixed(touch, loads, group->ordered_loads, true);
        check_mixed(touch, stores, group->ordered_stores, true);
        continue;
      }
      if (access == STORE)
        check_store(touch, loads, stores, stored + (touch.address - address), 1 << bits);
      else
        check_load(touch, loads, stores);
      if (atomics)
        check_mixed(touch, atomics,
                    access == STORE ? group->ordered_stores : wave->acquired_stores, false);
    }
  }
}

void order_array_accesses(struct workgroup *group) {
  uint32_t loads = ++group->memory_interval, stores = loads;
  for (uint32_t number = 0; number < group->launch->waves; number++) {
    const struct wave *wave = &group->waves[number];
    loads = least(loads, wave->unfinished_load);
    stores = least(stores, wave->unfinished_store);
    for (uint32_t copy = wave->landed_copies; copy != wave->started_copies; copy++)
      loads = least(loads, group->copies[number][copy % MAX_COPIES].unfinished_load);
  }
  group->ordered_loads = loads, group->ordered_stores = stores;
}
