// The simulator's runtime. Each lane runs the kernel on a stack of its own. Where the kernel would
// touch memory or other lanes, it leaves its operands in the lane's slots and waits at a site; once
// the whole wave waits, the site's handler executes the operation for all its active lanes.
//
// It is built for one family of chips, which the macros FAMILY and WAVE_SIZE describe.
// Python owns all memory. abi.py mirrors the structures down to `struct worker`.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define RARE __attribute__((minsize, noinline)) // quick to build, which every process does
#define copy_bytes __builtin_memcpy

enum { MAX_WAVES = 32, SLOT_BYTES = 64, RESULT_SLOT = 3, MAX_FINDINGS = 64 };
enum { POLLED_SITES = 16, MAX_MARKS = 16 };
enum stop { FAILED = 1, INTERRUPTED = 2 };
enum order {
  RELEASES_LDS = 1, RELEASES_MEMORY = 2, ACQUIRES_MEMORY = 4, RELEASES_DEVICE = 8, ACQUIRES_DEVICE = 16
};
enum access { LOAD, STORE, ATOMIC };
enum update { ADD, MIN, MAX, FADD, FMIN, FMAX, SUB, AND, OR, XOR, UMIN, UMAX, XCHG, CMPXCHG };
enum family { RDNA3, RDNA4, GFX942, GFX950, GFX1250, SM_90 };
enum format {
  F16, BF16, F32, F64, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ, E2M3, E3M2, E2M1, I8, U8, I4, U4, I32,
  FORMAT_COUNT
};

struct lane;
struct wave;
struct workgroup;
struct site;
typedef void handler(struct workgroup *, struct wave *, const struct site *);

struct site {
  handler *execute;
  uint32_t bytes, alignment; // of an access
  uint32_t offset;           // the immediate one of a copy, or of an exchange between lanes
  uint32_t element_bytes;    // of a load that transposes, and otherwise 0
  uint32_t pending;          // the batches of copies that a wait leaves under way
  uint32_t axis;             // of an id
  uint32_t room;             // that a promise needs, in elements
  uint32_t orders;           // of a fence, a set of `enum order`
  uint32_t has_wanted_bytes; // whether a load's lanes say how much of it matters
  uint32_t update;           // of an atomic, an `enum update`; `acc_format` is that of its floats
  uint32_t is_poll;          // whether it reads what another workgroup may be changing
  // Of a matrix instruction. The pairs are for A and B.
  uint32_t formats[2], selectors[2], acc_format, size, k, half, is_tied, clamps, is_scaled;
};

struct region {
  uint64_t begin, end;
  uint64_t is_written;
};

// The loads, the stores or the atomics of one granule of memory. See races.c.
struct touches {
  _Alignas(8) struct toucher {
    uint32_t workgroup; // one more than its number
    int32_t site;
  } first;
  uint32_t second_workgroup;
  uint32_t interval, waves; // within the first workgroup
  uint32_t time;            // the launch's clock at the last one, if workgroups take turns
};

// When checking, each stretch of memory that may be written has one.
struct shadow {
  uint64_t begin, end;
  struct touches *loads, *stores;
  struct touches *atomics; // null if the kernel has none
};

struct finding {
  const char *kind;
  uint64_t workgroup, address;
  int32_t site, wave, lane;
  int32_t other_site;
  int64_t other; // a wave, a lane or a workgroup, as the kind has it
};

// For one site of a kernel whose loads may not matter. See replicas.py.
struct suspect {
  struct finding finding;
  uint32_t loaders, storers; // the sets of waves whose loads here raced, and that stored here
};

// One element that a kernel prints.
struct printed {
  uint64_t workgroup, bits;
  int32_t site, position;
};

struct launch {
  void (*kernel)(struct lane *, const void *arguments);
  const void *arguments;
  const struct site *sites;
  const struct region *regions;
  const struct shadow *shadows;
  const uint64_t *chosen; // the workgroups to run, or null for all
  uint32_t *released;     // for each workgroup, the clock at its last release; null unless in turns
  uint64_t workgroup_count, next_workgroup;
  uint32_t grid[3];
  uint32_t shadow_count, granule_bits;
  uint32_t region_count, waves, lds_bytes, stack_bytes, is_checking, must_stop;
  // Workgroups that may wait for each other take turns on one thread.
  uint32_t takes_turns, clock, idle_polls;
  uint32_t wave_order[MAX_WAVES];
};

// What one host thread works with.
struct worker {
  uint8_t *stacks;
  void *workgroup;           // mxsim_workgroup_bytes of zeros
  uint64_t *conflict_cycles; // for each site
  struct printed *printed;
  struct suspect *suspects;             // for each site, or null
  uint64_t printed_count, printed_room; // the count goes on past the room
  uint32_t finding_count, is_paused;
  struct finding findings[MAX_FINDINGS];
};

// A fourth operand shares the result's slot.
struct lane {
  _Alignas(64) uint8_t slots[RESULT_SLOT + 1][SLOT_BYTES];
  uint64_t wanted_bytes;
  void *stack_pointer;
  struct lane *next; // runs when this one waits
  const struct launch *launch;
  int32_t site;
};

struct wave {
  struct lane lanes[WAVE_SIZE];
  uint32_t number;
  uint64_t active;                   // the lanes that wait at `site`
  uint64_t batches, awaited_batches; // so far; see copies.c
  uint32_t started_copies, landed_copies;
  int32_t site;
  uint32_t lds_accesses; // so far; it puts the accesses of different waves in program order
  // The intervals of its oldest unfinished accesses to written arrays, or NO_INTERVAL.
  uint32_t unfinished_load, unfinished_store;
  uint32_t acquired_stores; // it sees other waves' stores of the intervals before this one
  bool is_at_barrier, meets_any_barrier, has_unfenced_lds_access;
  uint64_t polled[POLLED_SITES]; // the last address at each site
  uint64_t marks[MAX_MARKS], mark_count; // a circular queue of the batches before each
};

// The reads, or the writes, of one byte of LDS in the last interval between barriers that had any.
struct accesses {
  uint64_t interval;
  uint32_t waves; // a set
  // The last access of the wave that came first.
  uint32_t count;
  int32_t site;
  uint8_t wave, lane;
};

// The last copy that started to one byte of LDS.
struct arrival {
  struct accesses start;
  uint64_t batch;
};

struct lds_history {
  struct accesses reads, writes;
};

struct copy {
  uint64_t active, batch;
  int32_t site;
  uint32_t unfinished_load; // as a wave's
  uint32_t addresses[WAVE_SIZE];
};

#define NO_INTERVAL UINT32_MAX

enum { MAX_LDS_BYTES = 320 * 1024, MAX_COPIES = 128 };

struct workgroup {
  struct wave waves[MAX_WAVES];
  struct lane scheduler;
  struct launch *launch;
  struct worker *worker;
  uint64_t number;
  uint64_t interval, first_interval; // intervals count on from one workgroup to the next
  // Accesses to arrays in the intervals before these are ordered. They count from the first.
  uint32_t memory_interval, ordered_loads, ordered_stores;
  uint32_t acquired; // the launch's clock at its last acquire
  uint32_t place;    // of the wave that runs, in the launch's order
  bool is_waiting;   // at a barrier, of the waves before that one
  bool has_failed;
  _Alignas(8) uint8_t lds[MAX_LDS_BYTES];
  uint8_t arriving[MAX_LDS_BYTES];           // what the copies under way will write
  struct copy copies[MAX_WAVES][MAX_COPIES]; // a circular queue for each wave
  struct lds_history history[MAX_LDS_BYTES];
  uint32_t copiers[MAX_LDS_BYTES]; // the set of waves that have a copy under way to each byte
  struct arrival arrivals[MAX_LDS_BYTES];
};

#define FOR_ACTIVE_LANES(wave, lane)                                                               \
  for (uint64_t rest_ = (wave)->active, lane; rest_ && (lane = __builtin_ctzll(rest_), true);      \
       rest_ &= rest_ - 1)

#define OPERAND(type, wave, lane, slot) (*(type *)(wave)->lanes[lane].slots[slot])
#define RESULT(type, wave, lane) OPERAND(type, wave, lane, RESULT_SLOT)

#define IS_CDNA (FAMILY == GFX942 || FAMILY == GFX950)
#define ALL_LANES (UINT64_MAX >> (64 - WAVE_SIZE))

INLINE uint64_t least(uint64_t x, uint64_t y) { return x < y ? x : y; }

INLINE void move(void *to, const void *from, uint32_t bytes) {
  if (bytes == 16)
    copy_bytes(to, from, 16);
  else if (bytes == 4)
    copy_bytes(to, from, 4);
  else
    copy_bytes(to, from, bytes);
}

// `note` records a finding at the wave's site and goes on; `fail` also ends the launch.
void record(struct workgroup *, struct finding);
void record_for(struct workgroup *, uint64_t other_workgroup, struct finding);
void note(struct workgroup *, const struct wave *, struct finding);
void fail(struct workgroup *, const struct wave *, struct finding);
bool has_all_lanes(struct workgroup *, const struct wave *); // and fails if not

void access_lds(struct workgroup *, struct wave *, const struct site *, bool is_store);

// `data` gets what the address held. Gives whether that has changed.
bool update_atomically(const struct site *, void *address, uint8_t *data);
void note_poll(struct workgroup *, struct wave *, uint64_t address, bool has_changed);

// The data to copy is in the lanes' result slots.
void start_copy(struct workgroup *, struct wave *, const struct site *,
                const uint32_t addresses[WAVE_SIZE], uint32_t unfinished_load);
void land_copies(struct workgroup *, struct wave *, uint64_t before_batch);

void check_copy(struct workgroup *, struct wave *, const struct copy *);
void check_landing(struct workgroup *, struct wave *, const struct copy *);
void check_lds_access(struct workgroup *, struct wave *, const struct site *, bool is_store);
void check_lds_atomic(struct workgroup *, struct wave *, const struct site *);
void check_barrier(struct workgroup *);
void check_array_access(struct workgroup *, struct wave *, uint32_t lane, uint64_t address,
                        enum access, const uint8_t *stored, uint32_t bytes);
void order_array_accesses(struct workgroup *); // at a barrier
uint32_t conflict_cycles(const struct wave *, uint32_t bytes, bool is_store);

void start_fiber(struct lane *, uint8_t *stack_top, void (*entry)(struct lane *));
void switch_fiber(void **save, void *resume);
