// NVIDIA's instructions, from the PTX manual's formulas. Each set of four lanes is a group.
#include "formats.h"

EXPORT handler mxsim_mma, mxsim_ldmatrix, mxsim_shuffle, mxsim_vote, mxsim_commit;

// mma.sync.m16n8k16, with an f32 accumulator.
void mxsim_mma(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (!has_all_lanes(group, wave))
    return;
  float a[16][16], b[16][8], d[16][8] = {0};
  FOR_ACTIVE_LANES(wave, lane) {
    const struct lane *own = &wave->lanes[lane];
    for (uint32_t i = 0; i < 8; i++)
      a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] =
          element(own->slots[0], site->formats[0], 16, i);
    for (uint32_t i = 0; i < 4; i++)
      b[lane % 4 * 2 + i % 2 + i / 2 * 8][lane / 4] = element(own->slots[1], site->formats[1], 16, i);
  }
  for (uint32_t row = 0; row < 16; row++)
    for (uint32_t k = 0; k < 16; k++)
      for (uint32_t column = 0; column < 8; column++)
        d[row][column] += a[row][k] * b[k][column];
  FOR_ACTIVE_LANES(wave, lane)
  for (uint32_t i = 0; i < 4; i++)
    (&RESULT(float, wave, lane))[i] =
        (&OPERAND(float, wave, lane, 2))[i] + d[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

// Lane l addresses row l % 8 of matrix l / 8. A group gets a row of each matrix, or a column.
void mxsim_ldmatrix(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (!has_all_lanes(group, wave))
    return;
  access_lds(group, wave, site, false);
  uint16_t rows[WAVE_SIZE][8];
  FOR_ACTIVE_LANES(wave, lane) copy_bytes(rows[lane], &RESULT(uint8_t, wave, lane), 16);
  FOR_ACTIVE_LANES(wave, lane)
  for (uint32_t i = 0; i < 8; i++) {
    uint32_t first = i / 2 * 8, across = lane / 4, along = lane % 4 * 2 + i % 2;
    (&RESULT(uint16_t, wave, lane))[i] =
        site->element_bytes ? rows[first + along][across] : rows[first + across][along];
  }
}

// shfl.sync.idx, over the whole wave.
void mxsim_shuffle(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (has_all_lanes(group, wave))
    FOR_ACTIVE_LANES(wave, lane)
  RESULT(uint32_t, wave, lane) = OPERAND(uint32_t, wave, OPERAND(uint32_t, wave, lane, 1) % 32, 0);
}

// vote.sync.any, over the whole wave.
void mxsim_vote(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (!has_all_lanes(group, wave))
    return;
  uint8_t any = 0;
  FOR_ACTIVE_LANES(wave, lane) any |= OPERAND(uint8_t, wave, lane, 0) & 1;
  FOR_ACTIVE_LANES(wave, lane) RESULT(uint8_t, wave, lane) = any;
}

void mxsim_commit(struct workgroup *group, struct wave *wave, const struct site *site) {
  wave->batches++;
}

// prmt in its generic form. A nibble names a byte, and its high bit spreads that byte's sign.
EXPORT uint32_t mxsim_prmt(uint32_t low, uint32_t high, uint32_t nibbles) {
  uint32_t result = 0;
  for (int place = 0; place < 4; place++, nibbles >>= 4) {
    int8_t byte = ((uint64_t)high << 32 | low) >> 8 * (nibbles & 7);
    result |= (uint32_t)(uint8_t)(nibbles & 8 ? byte >> 7 : byte) << 8 * place;
  }
  return result;
}

// Each bit of the result is the table's entry for that bit of a, b and c, with a's the highest.
EXPORT uint32_t mxsim_lop3(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int entry = 0; entry < 8; entry++)
    if (table >> entry & 1)
      result |= (entry & 4 ? a : ~a) & (entry & 2 ? b : ~b) & (entry & 1 ? c : ~c);
  return result;
}

// dp2a.lo.u32.u32: the halves of a times the two low bytes of b, plus c.
EXPORT uint32_t mxsim_dp2a(uint32_t a, uint32_t b, uint32_t c) {
  return (a & 0xFFFF) * (b & 0xFF) + (a >> 16) * (b >> 8 & 0xFF) + c;
}
