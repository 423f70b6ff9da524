// Atomic updates, and the loads with which one workgroup waits for another.
// A lane's first operand holds two 64-bit words: the value, and what a swap compares with.
#include "formats.h"

// A NaN gives way to a number.
RARE static double updated_float(enum update update, double old, double x) {
  if (update == FADD)
    return old + x;
  if (old != old || x != x)
    return old != old ? x : old;
  return (x < old) == (update == FMIN) ? x : old;
}

RARE static uint64_t updated_floats(const struct site *site, uint64_t old, uint64_t x) {
  uint64_t result = 0;
  if (site->acc_format == F64)
    return __builtin_bit_cast(uint64_t, updated_float(site->update, __builtin_bit_cast(double, old),
                                                      __builtin_bit_cast(double, x)));
  if (site->acc_format == F32)
    return __builtin_bit_cast(uint32_t,
                              (float)updated_float(site->update, from_bits(old), from_bits(x)));
  for (uint32_t e = 0; e < site->bytes / 2; e++) {
    double number = updated_float(site->update, element((uint8_t *)&old, site->acc_format, 16, e),
                                  element((uint8_t *)&x, site->acc_format, 16, e));
    result |= (uint64_t)narrowed(number, site->acc_format == F16 ? 10 : 7) << 16 * e;
  }
  return result;
}

// Integers wrap round.
RARE static uint64_t updated(const struct site *site, uint64_t old, uint64_t x, uint64_t compared) {
  uint32_t unused = 64 - 8 * site->bytes;
  switch (site->update) {
  case ADD: return old + x;
  case SUB: return old - x;
  case AND: return old & x;
  case OR: return old | x;
  case XOR: return old ^ x;
  case XCHG: return x;
  case CMPXCHG: return old == compared ? x : old;
  case MIN: case MAX:
    return ((int64_t)(x << unused) < (int64_t)(old << unused)) == (site->update == MIN) ? x : old;
  case UMIN: case UMAX: return (x < old) == (site->update == UMIN) ? x : old;
  default: return updated_floats(site, old, x);
  }
}

// Other threads run other workgroups. Being aligned, the number lies within one aligned word.
RARE bool update_atomically(const struct site *site, void *address, uint8_t *data) {
  uint64_t *operands = (uint64_t *)data, *word = (uint64_t *)((uintptr_t)address & ~7ull);
  uint32_t shift = (uintptr_t)address % 8 * 8;
  uint64_t mask = UINT64_MAX >> (64 - 8 * site->bytes), before = *word, after;
  do {
    uint64_t number = updated(site, before >> shift & mask, operands[0], operands[1]);
    after = before & ~(mask << shift) | (number & mask) << shift;
  } while (!__atomic_compare_exchange_n(word, &before, after, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST));
  operands[0] = before >> shift & mask;
  return after != before;
}

enum { POLLS_BEFORE_PAUSE = 8, POLLS_BEFORE_DEADLOCK = 1 << 15 };

// A workgroup that keeps coming back to one address, and changes nothing, waits for another.
RARE void note_poll(struct workgroup *group, struct wave *wave, uint64_t address, bool has_changed) {
  struct launch *launch = group->launch;
  if (!launch->takes_turns)
    return;
  uint64_t *last = &wave->polled[wave->site % POLLED_SITES];
  if (has_changed || *last != address)
    launch->idle_polls = 0;
  else if (!launch->sites[wave->site].is_poll)
    return;
  else if (++launch->idle_polls > POLLS_BEFORE_DEADLOCK)
    fail(group, wave, (struct finding){"deadlock", .address = address});
  else if (launch->idle_polls % POLLS_BEFORE_PAUSE == 0)
    wave->is_at_barrier = group->worker->is_paused = true;
  *last = address;
}
