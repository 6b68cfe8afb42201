// Complex numbers, and the unit of every field's layout.
//
// A field is [site][quad][lane], where a quad is two neighbouring components. A lane is one
// vector, or in 16 bits a pair of vectors. A chiral half of odd size ends in a zero; but see
// HALF_COLOURS in field_access.cuh.
// The launcher defines a kernel's constants. Every member of an argument struct has 8 bytes.
#pragma once
#include "intrinsics.cuh"

using Index = long long;
using Bits = unsigned long long;

#define KERNEL extern "C" __global__ void
#define ARGS const __grid_constant__
#define UNROLL _Pragma("unroll")

enum Precision { DOUBLE, SINGLE, HALF, BYTE };

template <bool CONDITION, typename Then, typename Else>
struct Choice {
  using type = Then;
};
template <typename Then, typename Else>
struct Choice<false, Then, Else> {
  using type = Else;
};
template <bool CONDITION, typename Then, typename Else>
using If = typename Choice<CONDITION, Then, Else>::type;

template <int PRECISION>
using Lane = If<PRECISION == DOUBLE, double, If<PRECISION == SINGLE, float, Half2>>;

template <typename T>
INLINE T real_constant(double value) {
  return T(value);
}
template <>
INLINE Half2 real_constant<Half2>(double value) {
  return pack_halves(float(value), float(value));
}

template <typename T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

template <typename T>
INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}
template <typename T>
INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}
template <typename T>
INLINE Complex<T> operator-(Complex<T> a) {
  return {-a.re, -a.im};
}
template <typename T>
INLINE Complex<T> operator*(T a, Complex<T> b) {
  return {a * b.re, a * b.im};
}
template <typename T>
INLINE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {fma(-a.im, b.im, a.re * b.re), fma(a.im, b.re, a.re * b.im)};
}
template <typename T>
INLINE Complex<T> conj(Complex<T> a) {
  return {a.re, -a.im};
}
template <typename T>
INLINE T squared_norm(Complex<T> a) {
  return fma(a.re, a.re, a.im * a.im);
}
template <typename T>
INLINE Complex<T> reciprocal(Complex<T> a) {
  return (T(1) / squared_norm(a)) * conj(a);
}
template <typename T>
INLINE Complex<T> mul_add(T a, Complex<T> b, Complex<T> c) {
  return {fma(a, b.re, c.re), fma(a, b.im, c.im)};
}
template <typename T>
INLINE Complex<T> mul_add(Complex<T> a, Complex<T> b, Complex<T> c) {
  return {fma(-a.im, b.im, fma(a.re, b.re, c.re)), fma(a.im, b.re, fma(a.re, b.im, c.im))};
}
template <typename T>
INLINE Complex<T> times_i_power(int power, Complex<T> a) {
  if (power & 1) a = {-a.im, a.re};
  return power & 2 ? -a : a;
}
template <typename To, typename From>
INLINE Complex<To> convert(Complex<From> a) {
  return {real_constant<To>(a.re), real_constant<To>(a.im)};
}

template <typename T>
struct alignas(16) Quad {
  Complex<T> z[2];
};

// Matrices keep a quad of 16-bit numbers for all lanes at once.
struct alignas(8) HalfQuad {
  Half2 z[2];
};
INLINE Half2 conj(Half2 number) { return {number.bits ^ 0x80000000}; }
INLINE Half2 swap_halves(Half2 pair) { return {pair.bits << 16 | pair.bits >> 16}; }

// Four whole numbers, each stored with BYTE_ZERO added.
struct ByteQuad {
  unsigned bits;
};
[[maybe_unused]] constexpr int BYTE_ZERO = 128;

template <int PRECISION>
using MatrixQuad =
    If<PRECISION == BYTE, ByteQuad, If<PRECISION == HALF, HalfQuad, Quad<Lane<PRECISION>>>>;

template <typename T>
INLINE void expand(Quad<T> stored, Quad<T>& out) {
  out = stored;
}
INLINE void expand(HalfQuad stored, Quad<Half2>& out) {
  UNROLL for (int i = 0; i < 2; i++) out.z[i] = {low_twice(stored.z[i]), high_twice(stored.z[i])};
}
INLINE void expand(HalfQuad stored, Quad<float>& out) {
  UNROLL for (int i = 0; i < 2; i++) out.z[i] = {low_float(stored.z[i]), high_float(stored.z[i])};
}
// A byte becomes the last bits of 2²³, since converting integers is slow.
INLINE void expand(ByteQuad stored, Quad<float>& out) {
  auto number = [&](int i) {
    return __uint_as_float(__byte_perm(stored.bits, 0x4b000000, 0x7440 + i)) -
           (0x1p23f + BYTE_ZERO);
  };
  UNROLL for (int i = 0; i < 2; i++) out.z[i] = {number(2 * i), number(2 * i + 1)};
}

template <typename From, typename To>
INLINE void narrow(Quad<From> value, Quad<To>& out) {
  out = {convert<To>(value.z[0]), convert<To>(value.z[1])};
}
template <typename From>
INLINE void narrow(Quad<From> value, HalfQuad& out) {
  UNROLL for (int i = 0; i < 2; i++) out.z[i] = pack_halves(value.z[i].re, value.z[i].im);
}

// Where component `index` of `size` lies once each chiral half is padded to whole quads.
INLINE int padded_index(int index, int size) {
  return index + (index >= size / 2 ? size / 2 % 2 : 0);
}

// The inverse; -1 for padding.
INLINE int plain_index(int padded, int size) {
  const int half = (size + 1) / 2, stride = half + half % 2, within = padded % stride;
  const int plain = padded / stride * half + within;
  return within < half && plain < size ? plain : -1;
}

// Entry (component, lane) of one site's quads.
INLINE Index entry_offset(int component, int lane, int lanes) {
  return (Index(component / 2) * lanes + lane) * 2 + component % 2;
}

INLINE Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

[[maybe_unused]] constexpr Bits GOLDEN = 0x9e3779b97f4a7c15ull;

// The SplitMix64 finaliser.
INLINE Bits mix(Bits bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
  return bits ^ bits >> 31;
}
