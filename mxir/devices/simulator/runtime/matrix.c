// The WMMA instructions, from the closed forms of AMD's lane maps. On purpose, nothing here comes
// from the compiler's tables: a mistake in either shows as a wrong result.
//
// With g = lane / 16, slot e of a lane holds
//   A[lane % 16][k] and B[k][lane % 16]   RDNA3: k = e, and both halves of the wave hold the same
//                                         RDNA4: runs of 4 (16-bit types) or K / 2, halves in turn
//   D[row][lane % 16]                     RDNA3: row = 2e + g      RDNA4: row = 8g + e
#include "simulator.h"

EXPORT handler mxsim_wmma;

enum { SIZE = 16, MAX_K = 32, SUMS_PER_LANE = 8 };

#define INLINE static inline __attribute__((always_inline))

INLINE uint32_t bits_of(enum format format) {
  return format == F16 || format == BF16 ? 16 : format == I4 || format == U4 ? 4 : 8;
}

INLINE float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

INLINE float from_bits(uint32_t bits) {
  float x;
  copy_bytes(&x, &bits, sizeof x);
  return x;
}

INLINE float from_e4m3(uint8_t code) {
  uint32_t magnitude = code & 0x7F;
  float x = magnitude < 8 ? magnitude * 0x1p-9f : from_bits((magnitude + (120 << 3)) << 20);
  return magnitude == 0x7F ? __builtin_nanf("") : code & 0x80 ? -x : x;
}

INLINE float from_e5m2(uint8_t code) {
  uint16_t bits = code << 8;
  _Float16 x;
  copy_bytes(&x, &bits, sizeof x);
  return x;
}

// Integers too: their products, and sums of 32 of those, are exact in a float.
INLINE float element(const uint8_t *slot, enum format format, uint32_t e) {
  switch (format) {
  case F16: return ((const _Float16 *)slot)[e];
  case BF16: return from_bits((uint32_t)((const uint16_t *)slot)[e] << 16);
  case F32: return ((const float *)slot)[e];
  case E4M3: return from_e4m3(slot[e]);
  case E5M2: return from_e5m2(slot[e]);
  case I8: return (int8_t)slot[e];
  case U8: return slot[e];
  case I4: return (int8_t)(slot[e / 2] << (4 - e % 2 * 4)) >> 4;
  case U4: return slot[e / 2] >> (e % 2 * 4) & 15;
  default: return 0;
  }
}

// values[k][row of A, or column of B]
INLINE void gather_as(float values[MAX_K][SIZE], const struct wave *wave, int slot,
                      enum family family, enum format format, uint32_t depth) {
  if (family == RDNA3) {
    for (uint32_t lane = 0; lane < SIZE; lane++)
      for (uint32_t e = 0; e < SIZE; e++) {
        float x = element(wave->lanes[lane].slots[slot], format, e);
        values[e][lane] = format == BF16 ? flushed(x) : x;
      }
    return;
  }
  uint32_t run = bits_of(format) == 16 ? 4 : depth / 2;
  for (uint32_t lane = 0; lane < WAVE_SIZE; lane++)
    for (uint32_t e = 0; e < depth / 2; e++)
      values[(e / run * 2 + lane / SIZE) * run + e % run][lane % SIZE] =
          element(wave->lanes[lane].slots[slot], format, e);
}

static void gather(float values[MAX_K][SIZE], const struct wave *wave, int slot, enum family family,
                   enum format format, uint32_t depth) {
  // Constant arguments let the compiler specialise the commonest cases.
  if (format == F16)
    gather_as(values, wave, slot, family, F16, 16);
  else if (format == BF16)
    gather_as(values, wave, slot, family, BF16, 16);
  else
    gather_as(values, wave, slot, family, format, depth);
}

static bool halves_agree(struct workgroup *group, struct wave *wave, int slot, enum format format) {
  for (uint32_t lane = 0; lane < SIZE; lane++) {
    const uint64_t *low = &OPERAND(uint64_t, wave, lane, slot);
    const uint64_t *high = &OPERAND(uint64_t, wave, lane + SIZE, slot);
    for (uint32_t word = 0; word < SIZE * bits_of(format) / 64; word++)
      if (low[word] != high[word]) {
        fail(group, wave, (struct finding){"unequal-half-waves", .lane = lane, .other = lane + SIZE});
        return false;
      }
  }
  return true;
}

INLINE void add_to_sums(struct lane *lane, uint32_t e, float product, const struct site *site,
                        enum family family, enum format format) {
  const uint8_t *before = lane->slots[2];
  uint8_t *after = lane->slots[RESULT_SLOT];
  if (format == I32) {
    int64_t sum = ((const int32_t *)before)[e] + (int64_t)product;
    if (site->clamps)
      sum = sum > INT32_MAX ? INT32_MAX : sum < INT32_MIN ? INT32_MIN : sum;
    ((uint32_t *)after)[e] = sum;
    return;
  }
  // RDNA3 keeps a 16-bit sum in one half of a register. Unless tied, the other half is lost.
  uint32_t place = family == RDNA3 && format != F32 ? 2 * e + site->half : e;
  float sum = element(before, format, place) + product;
  sum = family == RDNA3 ? flushed(sum) : sum;
  if (format == F32)
    ((float *)after)[place] = sum;
  else if (format == F16)
    ((_Float16 *)after)[place] = sum;
  else
    ((__bf16 *)after)[place] = sum;
  if (family == RDNA3 && format != F32)
    ((uint16_t *)after)[place ^ 1] = site->is_tied ? ((const uint16_t *)before)[place ^ 1] : 0xFFFF;
}

INLINE void scatter(struct wave *wave, float products[SIZE][SIZE], const struct site *site,
                    enum family family, enum format format) {
  for (uint32_t lane = 0; lane < WAVE_SIZE; lane++)
    for (uint32_t e = 0, g = lane / SIZE; e < SUMS_PER_LANE; e++) {
      uint32_t row = family == RDNA3 ? 2 * e + g : 8 * g + e;
      add_to_sums(&wave->lanes[lane], e, products[lane % SIZE][row], site, family, format);
    }
}

void mxsim_wmma(struct workgroup *group, struct wave *wave, const struct site *site) {
  enum family family = group->launch->family;
  if (wave->active != UINT32_MAX)
    return fail(group, wave, (struct finding){"inactive-lanes", .lane = __builtin_ctz(~wave->active)});
  if (family == RDNA3 && !(halves_agree(group, wave, 0, site->a_format) &&
                           halves_agree(group, wave, 1, site->b_format)))
    return;

  float a[MAX_K][SIZE], b[MAX_K][SIZE], products[SIZE][SIZE] = {0}; // [column][row]
  gather(a, wave, 0, family, site->a_format, site->k);
  gather(b, wave, 1, family, site->b_format, site->k);
  for (uint32_t k = 0; k < site->k; k++)
    for (uint32_t column = 0; column < SIZE; column++)
      for (uint32_t row = 0; row < SIZE; row++)
        products[column][row] += a[k][row] * b[k][column];

  if (site->sum_format != F32)
    scatter(wave, products, site, family, site->sum_format);
  else if (family == RDNA3)
    scatter(wave, products, site, RDNA3, F32);
  else
    scatter(wave, products, site, RDNA4, F32);
}
