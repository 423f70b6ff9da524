// The values of narrow numbers, and the instructions that widen them.
#include "formats.h"

float values_of_codes[FORMAT_COUNT][256];

static void tabulate_float(enum format format, uint32_t mantissa_bits, int bias) {
  uint32_t sign = 1 << (bits_of(format) - 1), one = 1 << mantissa_bits;
  for (uint32_t code = 0; code < sign; code++) {
    uint32_t exponent = code / one, significand = code % one + (exponent ? one : 0);
    float unit = from_bits(((exponent ? exponent : 1) - bias - mantissa_bits + 127) << 23);
    values_of_codes[format][code] = significand * unit;
    values_of_codes[format][code | sign] = significand * -unit;
  }
}

__attribute__((constructor)) static void tabulate_formats(void) {
  float(*values)[256] = values_of_codes, nan = __builtin_nanf("");
  tabulate_float(E4M3, 3, 7);
  tabulate_float(E5M2, 2, 15);
  tabulate_float(E4M3_FNUZ, 3, 8);
  tabulate_float(E5M2_FNUZ, 2, 16);
  tabulate_float(E2M3, 3, 1);
  tabulate_float(E3M2, 2, 3);
  tabulate_float(E2M1, 1, 1);
  values[E4M3][0x7F] = values[E4M3][0xFF] = values[E4M3_FNUZ][0x80] = values[E5M2_FNUZ][0x80] = nan;
  for (uint32_t code = 0x7C; code < 0x80; code++) {
    values[E5M2][code] = code == 0x7C ? __builtin_inff() : nan;
    values[E5M2][code | 0x80] = -values[E5M2][code];
  }
  for (int code = 0; code < 256; code++) {
    values[U8][code] = values[U4][code] = code;
    values[I8][code] = (int8_t)code;
    values[I4][code] = code < 8 ? code : code - 16;
  }
}

// v_cvt_scalef32_pk_*, which involves no other lane. Of the scale, only the exponent counts.
EXPORT uint32_t mxsim_widen_pair(uint32_t codes, uint32_t scale, uint32_t pair, enum format from,
                                 enum format to) {
  uint32_t bits = bits_of(from), result = 0;
  for (uint32_t i = 0; i < 2; i++) {
    uint32_t code = codes >> (2 * pair + i) % (32 / bits) * bits & ((1 << bits) - 1);
    double x = values_of_codes[from][code] * from_e8m0(scale >> 23);
    result |= (uint32_t)narrowed(x, to == F16 ? 10 : 7) << 16 * i;
  }
  return result;
}

static uint32_t half_towards_zero(uint32_t bits) {
  uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
  if (size >= 0x7F800000) return sign | (size == 0x7F800000 ? 0x7C00 : 0x7E00);
  if (from_bits(size) >= 65504) return sign | 0x7BFF;
  if (from_bits(size) < 0x1p-14f) return sign | (uint32_t)(from_bits(size) * 0x1p24f);
  return sign | ((size >> 13) - ((127 - 15) << 10));
}

// v_cvt_pk_rtz_f16_f32
EXPORT uint32_t mxsim_pack_towards_zero(uint32_t low, uint32_t high) {
  return half_towards_zero(low) | half_towards_zero(high) << 16;
}
