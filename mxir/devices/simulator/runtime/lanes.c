// Exchanges between the lanes of a wave that only other compilers' kernels use, after AMD's
// instruction set manuals. A lane's first operand is its value, of up to 8 bytes.
#include "simulator.h"

EXPORT handler mxsim_dpp, mxsim_permlane, mxsim_swizzle, mxsim_read_lane, mxsim_push, mxsim_ballot,
    mxsim_lanes_below, mxsim_wave_id;

enum { NO_LANE = -1 };

INLINE bool is_active(const struct wave *wave, int lane) {
  return lane != NO_LANE && wave->active >> lane & 1;
}

// A row is 16 lanes.
static int dpp_source(uint32_t control, int lane) {
  int row = lane & ~15, column = lane & 15, count = control & 15;
  if (control < 0x100)
    return (lane & ~3) + (control >> 2 * (lane & 3) & 3); // quad_perm
  switch (control >> 4) {
  case 0x10: return column + count < 16 ? lane + count : NO_LANE; // row_shl
  case 0x11: return column >= count ? lane - count : NO_LANE;     // row_shr
  case 0x12: return row + (column - count & 15);                  // row_ror
  case 0x15: return row + count;                                  // row_share, row_newbcast
  case 0x16: return lane ^ count;                                 // row_xmask
  }
  switch (control) {
  case 0x130: return lane + 1 < WAVE_SIZE ? lane + 1 : NO_LANE; // wave_shl
  case 0x134: return (lane + 1) % WAVE_SIZE;                    // wave_rol
  case 0x138: return lane - 1;                                  // wave_shr
  case 0x13C: return (lane + WAVE_SIZE - 1) % WAVE_SIZE;        // wave_ror
  case 0x140: return lane ^ 15;                                 // row_mirror
  case 0x141: return lane ^ 7;                                  // row_half_mirror
  case 0x142: return row - 1;                                   // row_bcast15
  default: return lane < 32 ? NO_LANE : 31;                     // row_bcast31
  }
}

// From an inactive lane comes zero, or nothing, and then a lane keeps its second operand.
static void receive(struct wave *wave, uint32_t lane, int source, bool gives_zero) {
  uint64_t otherwise = gives_zero ? 0 : OPERAND(uint64_t, wave, lane, 1);
  RESULT(uint64_t, wave, lane) =
      is_active(wave, source) ? OPERAND(uint64_t, wave, source, 0) : otherwise;
}

struct dpp {
  uint32_t control, rows, banks, gives_zero;
};

struct permlane {
  uint64_t selectors;
  uint32_t reads_inactive, gives_zero;
};

void mxsim_dpp(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) {
    const struct dpp *how = &OPERAND(struct dpp, wave, lane, 2);
    int source = dpp_source(how->control, lane);
    bool is_enabled = how->rows >> lane / 16 & how->banks >> lane / 4 % 4 & 1;
    receive(wave, lane, is_enabled ? source : NO_LANE, is_enabled && how->gives_zero);
  }
}

// permlane16 selects within a row, and permlanex16 in the row next to it.
void mxsim_permlane(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) {
    const struct permlane *how = &OPERAND(struct permlane, wave, lane, 2);
    int source = (lane & ~15 ^ site->offset) + (how->selectors >> 4 * (lane & 15) & 15);
    if (how->reads_inactive && !is_active(wave, source))
      return (void)has_all_lanes(group, wave); // an inactive lane's registers are not modelled
    receive(wave, lane, source, how->gives_zero);
  }
}

// ds_swizzle permutes within quads, or applies masks for and, or and xor within 32 lanes.
void mxsim_swizzle(struct workgroup *group, struct wave *wave, const struct site *site) {
  uint32_t pattern = site->offset;
  FOR_ACTIVE_LANES(wave, lane) {
    int source = pattern >> 15 ? dpp_source(pattern & 0xFF, lane)
                               : lane & 32 | ((lane & pattern | pattern >> 5) ^ pattern >> 10) & 31;
    RESULT(uint32_t, wave, lane) = is_active(wave, source) ? OPERAND(uint32_t, wave, source, 0) : 0;
  }
}

void mxsim_read_lane(struct workgroup *group, struct wave *wave, const struct site *site) {
  int source = OPERAND(uint32_t, wave, __builtin_ctzll(wave->active), 1) % WAVE_SIZE;
  if (is_active(wave, source) || has_all_lanes(group, wave))
    FOR_ACTIVE_LANES(wave, lane) RESULT(uint64_t, wave, lane) = OPERAND(uint64_t, wave, source, 0);
}

// ds_permute: each lane names the lane that it writes, as a byte address. The highest one wins.
void mxsim_push(struct workgroup *group, struct wave *wave, const struct site *site) {
  uint32_t received[WAVE_SIZE] = {0};
  FOR_ACTIVE_LANES(wave, lane)
  received[OPERAND(uint32_t, wave, lane, 1) / 4 % WAVE_SIZE] = OPERAND(uint32_t, wave, lane, 0);
  FOR_ACTIVE_LANES(wave, lane) RESULT(uint32_t, wave, lane) = received[lane];
}

void mxsim_ballot(struct workgroup *group, struct wave *wave, const struct site *site) {
  uint64_t votes = 0;
  FOR_ACTIVE_LANES(wave, lane) votes |= (uint64_t)(OPERAND(uint8_t, wave, lane, 0) & 1) << lane;
  FOR_ACTIVE_LANES(wave, lane) RESULT(uint64_t, wave, lane) = votes;
}

// mbcnt adds the number of lower lanes in a mask. `offset` says which half of the wave that covers.
void mxsim_lanes_below(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) {
    uint32_t below = ((1ull << lane) - 1) >> site->offset & OPERAND(uint32_t, wave, lane, 0);
    RESULT(uint32_t, wave, lane) = __builtin_popcount(below) + OPERAND(uint32_t, wave, lane, 1);
  }
}

void mxsim_wave_id(struct workgroup *group, struct wave *wave, const struct site *site) {
  FOR_ACTIVE_LANES(wave, lane) RESULT(uint32_t, wave, lane) = wave->number;
}
