// CDNA's MFMA instructions of 16 blocks, each a product of 4x4. Lane l holds, of block l / 4, row
// l % 4 of A and that column of B and D.
#include "formats.h"

EXPORT handler mxsim_small_matrices;

// `selectors` has cbsz and abid: each run of 2^cbsz blocks takes the A of its block number abid.
void mxsim_small_matrices(struct workgroup *group, struct wave *wave, const struct site *site) {
  if (!has_all_lanes(group, wave))
    return;
  enum format format = site->formats[0];
  FOR_ACTIVE_LANES(wave, lane)
  for (uint32_t row = 0; row < 4; row++) {
    uint32_t block = (lane / 4 >> site->selectors[0] << site->selectors[0]) + site->selectors[1];
    const uint8_t *a = wave->lanes[4 * block + row].slots[0], *b = wave->lanes[lane].slots[1];
    float sum = 0;
    for (uint32_t k = 0; k < site->k; k++)
      sum += element(a, format, bits_of(format), k) * element(b, format, bits_of(format), k);
    if (site->acc_format == I32)
      (&RESULT(uint32_t, wave, lane))[row] = (&OPERAND(uint32_t, wave, lane, 2))[row] + (int32_t)sum;
    else
      (&RESULT(float, wave, lane))[row] = (&OPERAND(float, wave, lane, 2))[row] + sum;
  }
}
