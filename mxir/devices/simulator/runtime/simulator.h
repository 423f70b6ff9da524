// The simulator's runtime. Each lane runs the kernel on a stack of its own. Where the kernel would
// touch memory or other lanes, it leaves its operands in the lane's slots and waits at a site; once
// the whole wave waits, the site's handler executes the operation for all its active lanes.
//
// Python owns all memory. abi.py mirrors the structures down to `struct worker`.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define copy_bytes __builtin_memcpy

enum { WAVE_SIZE = 32, MAX_WAVES = 32, SLOT_BYTES = 64, RESULT_SLOT = 3, MAX_FINDINGS = 64 };
enum stop { FAILED = 1, INTERRUPTED = 2 };
enum family { RDNA3, RDNA4 };
enum format { F16, BF16, F32, E4M3, E5M2, I8, U8, I4, U4, I32 };

struct lane;
struct wave;
struct workgroup;
struct site;
typedef void handler(struct workgroup *, struct wave *, const struct site *);

struct site {
  handler *execute;
  uint32_t bytes, alignment; // of an access
  uint32_t axis;             // of an id
  uint32_t a_format, b_format, sum_format, k, half, is_tied, clamps;
};

struct region {
  uint64_t begin, end;
  uint64_t is_written;
  uint32_t *writers; // when checking: for each byte, one more than the workgroup that wrote it
};

struct finding {
  const char *kind;
  uint64_t workgroup, address;
  int32_t site, wave, lane;
  int32_t other_site;
  int64_t other; // a wave, a lane or a workgroup, as the kind has it
};

struct launch {
  void (*kernel)(struct lane *, const void *arguments);
  const void *arguments;
  const struct site *sites;
  const struct region *regions;
  const uint64_t *chosen; // the workgroups to run, or null for all
  uint64_t workgroup_count, next_workgroup;
  uint32_t grid[3];
  uint32_t region_count, waves, family, lds_bytes, stack_bytes, is_checking, must_stop;
  uint32_t wave_order[MAX_WAVES];
};

// What one host thread works with.
struct worker {
  uint8_t *stacks;
  void *workgroup;           // mxsim_workgroup_bytes of zeros
  uint64_t *conflict_cycles; // for each site
  uint32_t finding_count;
  struct finding findings[MAX_FINDINGS];
};

struct lane {
  _Alignas(64) uint8_t slots[RESULT_SLOT + 1][SLOT_BYTES];
  void *stack_pointer;
  struct lane *next; // runs when this one waits
  const struct launch *launch;
  int32_t site;
};

struct wave {
  struct lane lanes[WAVE_SIZE];
  uint32_t number;
  uint32_t active; // the lanes that wait at `site`
  int32_t site;
  uint32_t lds_accesses; // so far; it puts the accesses of different waves in program order
  bool is_at_barrier, has_unfenced_lds_access;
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

struct lds_history {
  struct accesses reads, writes;
};

enum { MAX_LDS_BYTES = 64 * 1024 };

struct workgroup {
  struct wave waves[MAX_WAVES];
  struct lane scheduler;
  struct launch *launch;
  struct worker *worker;
  uint64_t number;
  uint64_t interval, first_interval; // intervals count on from one workgroup to the next
  bool has_failed;
  uint8_t lds[MAX_LDS_BYTES];
  struct lds_history history[MAX_LDS_BYTES];
};

#define FOR_ACTIVE_LANES(wave, lane)                                                               \
  for (uint32_t rest_ = (wave)->active, lane; rest_ && (lane = __builtin_ctz(rest_), true);        \
       rest_ &= rest_ - 1)

#define OPERAND(type, wave, lane, slot) (*(type *)(wave)->lanes[lane].slots[slot])
#define RESULT(type, wave, lane) OPERAND(type, wave, lane, RESULT_SLOT)

// `note` records a finding at the wave's site and goes on; `fail` also ends the launch.
void record(struct workgroup *, struct finding);
void note(struct workgroup *, const struct wave *, struct finding);
void fail(struct workgroup *, const struct wave *, struct finding);

void check_lds_access(struct workgroup *, struct wave *, const struct site *, bool is_store);
void check_writers(struct workgroup *, struct wave *, uint32_t lane, const struct region *,
                   uint64_t address, uint32_t bytes);
void check_barrier(struct workgroup *);

void start_fiber(struct lane *, uint8_t *stack_top, void (*entry)(struct lane *));
void switch_fiber(void **save, void *resume);
