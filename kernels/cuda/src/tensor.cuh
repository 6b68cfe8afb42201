// Complex 8×8×8 products on the tensor cores, straight from the fields' layout.
//
// Thread (g, t) of a warp, g = lane / 4 and t = lane % 4, holds quad t of column g of each operand,
// and gets quad t of column g of the result: C[i][g] += Σ_k L[k][i] R[k][g]. So operands load and
// results store as whole quads, and one product's result is the next one's operand.
//
// One real m16n8k8 instruction does a complex 8×8×4 product: R enters as [[re, -im], [im, re]].
// TF32 keeps 11 bits, so each operand is split in a head and a tail, and three products give
// single precision. The tensor cores round sums toward zero, so long sums are kept outside them.
#pragma once
#include "numbers.cuh"

constexpr int WARP = 32;

INLINE int fragment_column() { return threadIdx.x % WARP / 4; }
INLINE int fragment_quad() { return threadIdx.x % 4; }

INLINE float round_to_tf32(float value) {
  return __uint_as_float((__float_as_uint(value) + 0x1000) & 0xffffe000);
}

struct Operand {
  Quad<float> head, tail;
};

INLINE Operand split(Quad<float> value) {
  Operand out;
  UNROLL for (int i = 0; i < 2; i++) {
    out.head.z[i] = {round_to_tf32(value.z[i].re), round_to_tf32(value.z[i].im)};
    out.tail.z[i] = value.z[i] - out.head.z[i];
  }
  return out;
}

INLINE Quad<float> conj(Quad<float> value) { return {conj(value.z[0]), conj(value.z[1])}; }

struct Tile {
  float c[4];

  INLINE void add_unsplit(const Quad<float>& left, const Quad<float>& right) {
    UNROLL for (int i = 0; i < 2; i++) {
      const Complex<float> r = right.z[i];
      mma_tf32(c, r.re, r.im, -r.im, r.re, left.z[i].re, left.z[i].im);
    }
  }

  // EXACT_LEFT says that the left operand has no tail.
  template <bool EXACT_LEFT = false>
  INLINE void add_product(const Operand& left, const Operand& right) {
    Tile part = {};
    if constexpr (!EXACT_LEFT) part.add_unsplit(left.tail, right.head);
    part.add_unsplit(left.head, right.tail);
    part.add_unsplit(left.head, right.head);
    UNROLL for (int i = 0; i < 4; i++) c[i] += part.c[i];
  }

  INLINE Quad<float> quad() const { return {{{c[0], c[2]}, {c[1], c[3]}}}; }
};
