// Prints and assertions. Each lane has the bits of one element, and its position in its tile,
// which is negative in a lane that only holds a copy.
#include "simulator.h"

EXPORT handler mxsim_print, mxsim_assert;

void mxsim_print(struct workgroup *group, struct wave *wave, const struct site *site) {
  struct worker *worker = group->worker;
  FOR_ACTIVE_LANES(wave, lane) {
    int64_t position = OPERAND(int64_t, wave, lane, 1);
    if (position >= 0 && worker->printed_count++ < worker->printed_room)
      worker->printed[worker->printed_count - 1] =
          (struct printed){group->number, OPERAND(uint64_t, wave, lane, 0), wave->site, position};
  }
}

void mxsim_assert(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) {
    int64_t position = OPERAND(int64_t, wave, lane, 1);
    if (position >= 0 && !OPERAND(uint64_t, wave, lane, 0))
      return fail(group, wave, (struct finding){"assertion", .lane = lane, .address = position});
  }
}
