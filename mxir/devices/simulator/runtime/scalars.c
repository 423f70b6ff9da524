// Instructions of one lane that only other compilers' kernels use, after AMD's manuals.
#include "formats.h"

// One code of v_cvt_pk_fp8_f32, to nearest even. The code after the largest is a NaN or an infinity.
EXPORT uint32_t mxsim_narrow_to_fp8(uint32_t bits, enum format format, uint32_t saturates) {
  const float *values = values_of_codes[format];
  bool is_fnuz = format == E4M3_FNUZ || format == E5M2_FNUZ;
  uint32_t largest = is_fnuz ? 0x7F : format == E4M3 ? 0x7E : 0x7B, sign = bits >> 31 << 7, code = 0;
  double size = __builtin_fabsf(from_bits(bits));
  if (size != size)
    return is_fnuz ? 0x80 : sign | 0x7F;
  for (; code <= largest; code++) {
    double next = code < largest ? values[code + 1] : 2.0 * values[code] - values[code - 1];
    double middle = (values[code] + next) / 2;
    if (size < middle || (size == middle && code % 2 == 0))
      break;
  }
  if (code > largest && saturates && size != __builtin_inf())
    code = largest;
  return is_fnuz && !code ? 0 : sign | code;
}

// The first 1201 bits of 2/pi, and zeros.
static const uint64_t TWO_OVER_PI[20] = {
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
    0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
    0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
    0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B0000,
};

// v_trig_preop_f64: one segment of 53 of those bits, from where they matter to the phase of `x`.
EXPORT double mxsim_trig_preop(double x, uint32_t segment) {
  int exponent = __builtin_bit_cast(uint64_t, x) >> 52 & 0x7FF;
  int shift = segment % 32 * 53 + (exponent > 1077 ? exponent - 1077 : 0);
  if (shift > 1200)
    return 0;
  const uint64_t *words = TWO_OVER_PI + shift / 64;
  uint64_t bits = ((unsigned __int128)words[0] << 64 | words[1]) << shift % 64 >> 75;
  return __builtin_ldexp(bits, 128 * (exponent >= 1968) - 53 - shift);
}
