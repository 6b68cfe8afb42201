// A chiral half of a spinor as three colours, each with its two spins side by side.
//
// Links treat both spins alike, so in 16 bits one instruction serves the two.
#pragma once
#include "spin.cuh"

// What Half2 is in 16 bits.
struct Float2 {
  float low, high;
};

INLINE Float2 operator-(Float2 a) { return {-a.low, -a.high}; }
INLINE Float2 operator*(Float2 a, Float2 b) { return {a.low * b.low, a.high * b.high}; }
INLINE Float2 fma(Float2 a, Float2 b, Float2 c) {
  return {fma(a.low, b.low, c.low), fma(a.high, b.high, c.high)};
}
INLINE float low_float(Float2 pair) { return pair.low; }
INLINE float high_float(Float2 pair) { return pair.high; }
INLINE Float2 swap_halves(Float2 pair) { return {pair.high, pair.low}; }

template <typename Pair>
INLINE Pair pair_of(float low, float high) {
  return {low, high};
}
template <>
INLINE Half2 pair_of<Half2>(float low, float high) {
  return pack_halves(low, high);
}

INLINE Complex<Float2> for_both_spins(Complex<float> number) {
  return {{number.re, number.re}, {number.im, number.im}};
}
INLINE Complex<Half2> for_both_spins(Half2 number) {
  return {low_twice(number), high_twice(number)};
}

template <typename Pair>
struct SpinPairs {
  Complex<Pair> colours[3];

  static INLINE SpinPairs of(const Complex<float> (&components)[6]) {
    SpinPairs out;
    UNROLL for (int a = 0; a < 3; a++) {
      const Complex<float> low = components[a], high = components[3 + a];
      out.colours[a] = {pair_of<Pair>(low.re, high.re), pair_of<Pair>(low.im, high.im)};
    }
    return out;
  }

  INLINE Complex<float> component(int index) const {
    const Complex<Pair> pair = colours[index % 3];
    if (index < 3) return {low_float(pair.re), low_float(pair.im)};
    return {high_float(pair.re), high_float(pair.im)};
  }

  // A colour matrix, whose entries lie row by row, times this.
  template <typename Entry>
  INLINE SpinPairs transported(const Entry* link) const {
    SpinPairs out;
    UNROLL for (int a = 0; a < 3; a++) {
      UNROLL for (int b = 0; b < 3; b++) {
        const Complex<Pair> entry = for_both_spins(link[3 * a + b]);
        out.colours[a] = b ? mul_add(entry, colours[b], out.colours[a]) : entry * colours[b];
      }
    }
    return out;
  }

  INLINE void add(Pair factors, const SpinPairs& other) {
    UNROLL for (int a = 0; a < 3; a++) colours[a] = mul_add(factors, other.colours[a], colours[a]);
  }

  INLINE SpinPairs times(Pair factors) const {
    return {{factors * colours[0], factors * colours[1], factors * colours[2]}};
  }

  INLINE SpinPairs times_i(int power) const {
    SpinPairs out;
    UNROLL for (int a = 0; a < 3; a++) out.colours[a] = times_i_power(power, colours[a]);
    return out;
  }

  // A chiral block of γμ is a phase times `gamma_signs` times this order of the spins.
  INLINE SpinPairs reordered(int mu) const {
    SpinPairs out = *this;
    auto reorder = [&](Pair& pair) { pair = gamma_column(mu, 0) % 2 ? swap_halves(pair) : pair; };
    UNROLL for (int a = 0; a < 3; a++) reorder(out.colours[a].re), reorder(out.colours[a].im);
    return out;
  }
};

template <typename Pair>
INLINE Pair gamma_signs(int mu, float first) {
  return pair_of<Pair>(first, gamma_power(mu, 0) == gamma_power(mu, 1) ? first : -first);
}
