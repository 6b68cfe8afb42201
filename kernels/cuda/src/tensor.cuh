// Complex 8×8×8 products on the tensor cores, straight from the fields' layout.
//
// Thread (g, t) of a warp, g = lane / 4 and t = lane % 4, holds quad t of column g of each operand,
// and gets quad t of column g of the result: C[i][g] += Σ_k L[k][i] R[k][g]. So operands load and
// results store as whole quads, and one product's result is the next one's operand. The real
// instructions have 16 rows, and R enters them as [[re, -im], [im, re]].
//
// TF32 and FP16 both keep 11 bits, so an operand is split in a head and a tail, and three products
// give single precision. FP16 is twice as fast, but needs entries of order one. The tensor cores
// round sums toward zero, so long sums are kept outside them.
#pragma once
#include "numbers.cuh"

constexpr int WARP = 32;

INLINE int fragment_column() { return threadIdx.x % WARP / 4; }
INLINE int fragment_quad() { return threadIdx.x % 4; }

INLINE Quad<float> conj(Quad<float> value) { return {conj(value.z[0]), conj(value.z[1])}; }
INLINE Quad<float> scaled(float factor, Quad<float> value) {
  return {factor * value.z[0], factor * value.z[1]};
}

struct Tile {
  float c[4];

  INLINE Quad<float> quad() const { return {{{c[0], c[2]}, {c[1], c[3]}}}; }

  INLINE void operator+=(const Tile& other) {
    UNROLL for (int i = 0; i < 4; i++) c[i] += other.c[i];
  }
};

// tiles[n] += left · rights[n]. The inner loop is over tiles, whose instructions can overlap.
template <int N>
INLINE void multiply_add(Quad<float> left, const Quad<float> (&rights)[N], Tile (&tiles)[N]) {
  UNROLL for (int i = 0; i < 2; i++) {
    UNROLL for (int n = 0; n < N; n++) {
      const Complex<float> r = rights[n].z[i];
      mma_tf32(tiles[n].c, r.re, r.im, -r.im, r.re, left.z[i].re, left.z[i].im);
    }
  }
}
template <int N>
INLINE void multiply_add(HalfQuad left, const HalfQuad (&rights)[N], Tile (&tiles)[N]) {
  UNROLL for (int n = 0; n < N; n++) {
    const Half2 first = rights[n].z[0], second = rights[n].z[1];
    mma_half(tiles[n].c, conj(first), swap_halves(first), conj(second), swap_halves(second),
             left.z[0], left.z[1]);
  }
}

INLINE void split(Quad<float> value, Quad<float>& head, Quad<float>& tail) {
  auto to_tf32 = [](float x) {
    return __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000);
  };
  UNROLL for (int i = 0; i < 2; i++) {
    head.z[i] = {to_tf32(value.z[i].re), to_tf32(value.z[i].im)};
    tail.z[i] = value.z[i] - head.z[i];
  }
}
INLINE void split(Quad<float> value, HalfQuad& head, HalfQuad& tail) {
  Quad<float> rounded;
  narrow(value, head);
  expand(head, rounded);
  narrow(Quad<float>{value.z[0] - rounded.z[0], value.z[1] - rounded.z[1]}, tail);
}

// N operands, split into parts of type Quad<float> (TF32) or HalfQuad.
template <typename Part, int N>
struct Operands {
  Part heads[N], tails[N];

  INLINE explicit Operands(const Quad<float> (&values)[N]) {
    UNROLL for (int n = 0; n < N; n++) split(values[n], heads[n], tails[n]);
  }

  // tiles[n] += (head + tail) · operand n, for a short sum.
  INLINE void add_parts(Part head, Part tail, Tile (&tiles)[N]) const {
    multiply_add(tail, heads, tiles);
    multiply_add(head, tails, tiles);
    multiply_add(head, heads, tiles);
  }

  // The same for a `left` that is not split yet. EXACT_LEFT says that `left` has no tail.
  template <bool EXACT_LEFT = false>
  INLINE void add_briefly(Quad<float> left, Tile (&tiles)[N]) const {
    Part head, tail;
    if constexpr (EXACT_LEFT) {
      narrow(left, head);
      multiply_add(head, tails, tiles);
      multiply_add(head, heads, tiles);
    } else {
      split(left, head, tail);
      add_parts(head, tail, tiles);
    }
  }

  // The same for a sum of any length.
  template <bool EXACT_LEFT = false>
  INLINE void add(Quad<float> left, Tile (&tiles)[N]) const {
    Tile parts[N] = {};
    add_briefly<EXACT_LEFT>(left, parts);
    UNROLL for (int n = 0; n < N; n++) tiles[n] += parts[n];
  }
};
