// One vector's quads, in any precision. A row is one quad of one site.
#pragma once
#include "numbers.cuh"

// Stands for a precision. A 16-bit field of three colours has no padding, since its hop is bound
// by traffic: it is [site][colour][lane]. Its rows are still counted as two to a site.
[[maybe_unused]] constexpr int HALF_COLOURS = BYTE + 1;

// Among the Complex<Half2> of a 16-bit field: number i of a quad.
template <int PRECISION>
INLINE Index half_offset(Index row, int i, int vectors, int vector) {
  const int lanes = (vectors + 1) / 2;
  if (PRECISION == HALF) return (row * lanes + vector / 2) * 2 + i;
  return (2 * row - row / 2 + i) * lanes + vector / 2;
}

template <typename T>
INLINE Complex<T> of_vector(Complex<Half2> z, int vector) {
  return {T(vector % 2 ? high_float(z.re) : low_float(z.re)),
          T(vector % 2 ? high_float(z.im) : low_float(z.im))};
}

template <int PRECISION, typename T>
INLINE Quad<T> read_quad(const void* field, Index row, int vectors, int vector) {
  Quad<T> value;
  if constexpr (PRECISION == HALF) {
    auto pair = static_cast<const Quad<Half2>*>(field)[row * ((vectors + 1) / 2) + vector / 2];
    UNROLL for (int i = 0; i < 2; i++) value.z[i] = of_vector<T>(pair.z[i], vector);
  } else if constexpr (PRECISION == HALF_COLOURS) {
    const auto* numbers = static_cast<const Complex<Half2>*>(field);
    UNROLL for (int i = 0; i < 2; i++) {
      const Index at = half_offset<PRECISION>(row, i, vectors, vector);
      value.z[i] = of_vector<T>(i && row % 2 ? Complex<Half2>{} : numbers[at], vector);
    }
  } else {
    narrow(static_cast<const Quad<Lane<PRECISION>>*>(field)[row * vectors + vector], value);
  }
  return value;
}

template <int PRECISION, typename T>
INLINE void write_quad(void* field, Index row, int vectors, int vector, Quad<T> value) {
  if constexpr (PRECISION == HALF || PRECISION == HALF_COLOURS) {
    UNROLL for (int i = 0; i < 2; i++) {
      if (PRECISION == HALF_COLOURS && i && row % 2) continue;
      const Index at = 4 * half_offset<PRECISION>(row, i, vectors, vector) + vector % 2;
      unsigned short* halves = static_cast<unsigned short*>(field) + at;
      const unsigned bits = pack_halves(value.z[i].re, value.z[i].im).bits;
      halves[0] = bits, halves[2] = bits >> 16;
    }
  } else {
    narrow(value, static_cast<Quad<Lane<PRECISION>>*>(field)[row * vectors + vector]);
  }
}

// A block of threads is whole rows, so each thread keeps one vector.
struct RowThread {
  int vector, group, groups;
  INLINE explicit RowThread(int vectors)
      : vector(threadIdx.x % vectors), group(threadIdx.x / vectors), groups(blockDim.x / vectors) {}
  INLINE Index row() const { return Index(blockIdx.x) * groups + group; }
};
