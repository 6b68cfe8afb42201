// One vector's quads, in any precision. A row is one quad of one site.
#pragma once
#include "numbers.cuh"

template <int PRECISION, typename T>
INLINE Quad<T> read_quad(const void* field, Index row, int vectors, int vector) {
  Quad<T> value;
  if constexpr (PRECISION == HALF) {
    auto pair = static_cast<const Quad<Half2>*>(field)[row * ((vectors + 1) / 2) + vector / 2];
    UNROLL for (int i = 0; i < 2; i++) {
      Complex<Half2> z = pair.z[i];
      value.z[i] = {T(vector % 2 ? high_float(z.re) : low_float(z.re)),
                    T(vector % 2 ? high_float(z.im) : low_float(z.im))};
    }
  } else {
    narrow(static_cast<const Quad<Lane<PRECISION>>*>(field)[row * vectors + vector], value);
  }
  return value;
}

template <int PRECISION, typename T>
INLINE void write_quad(void* field, Index row, int vectors, int vector, Quad<T> value) {
  if constexpr (PRECISION == HALF) {
    Index pair = row * ((vectors + 1) / 2) + vector / 2;
    unsigned short* halves = static_cast<unsigned short*>(field) + pair * 8 + vector % 2;
    UNROLL for (int i = 0; i < 2; i++) {
      unsigned bits = pack_halves(value.z[i].re, value.z[i].im).bits;
      halves[4 * i] = bits;
      halves[4 * i + 2] = bits >> 16;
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
