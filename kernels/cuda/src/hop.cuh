// One spinor's Wilson hop. Constants: FIELD, MATRIX (precisions), LANES, DAGGER, COMPRESSED,
// GHOSTS.
#pragma once
#include "spin.cuh"

using T = Lane<FIELD>;
using Stored = MatrixQuad<MATRIX>;
using Factor = Complex<If<MATRIX == DOUBLE, double, float>>;

struct Added {
  const Quad<T>* field;
  double weight;
};

struct alignas(16) NeighbourRow {
  int site[8];
};

INLINE int lowest_bit(Quad<double> quad) { return __double_as_longlong(quad.z[0].re) & 1; }
INLINE int lowest_bit(Quad<float> quad) { return __float_as_uint(quad.z[0].re) & 1; }
INLINE int lowest_bit(HalfQuad quad) { return quad.z[0].bits & 1; }
INLINE int lowest_bit(ByteQuad quad) { return quad.bits & 1; }

template <typename Args>
INLINE void load_link(const Args& args, int mu, int site, Complex<T> (&link)[10]) {
  constexpr int QUADS = link_quads(COMPRESSED);
  const Stored* stored = args.links + first_quad(site, 4 * QUADS) + mu * QUADS * GROUP;
  int variant = 0;
  UNROLL for (int q = 0; q < QUADS; q++) {
    const Stored raw = stored[q * GROUP];
    if (q == 0) variant = lowest_bit(raw);
    Quad<T> quad;
    expand(raw, quad);
    link[2 * q] = quad.z[0];
    link[2 * q + 1] = quad.z[1];
  }
  if constexpr (COMPRESSED) {
    const Complex<T> factor = convert<T>(args.third_row[2 * mu + variant]);
    UNROLL for (int i = 0; i < 3; i++) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      link[6 + i] = factor * conj(mul_add(-link[k], link[3 + j], link[j] * link[3 + k]));
    }
  }
}

// A site holds SPINORS of them, one after the other, and the thread takes number `own`.
// If `is_unit`, the link is the number `unit`.
template <int SPINORS, typename Args>
INLINE void add_direction(const Args& args, int direction, int site, int neighbour, int own,
                          int lane, Complex<T> (&sum)[12], bool is_unit = false,
                          Complex<T> unit = {}) {
  const bool forward = direction < 4;
  const int mu = direction % 4;
  Complex<T> half[6];
  // A ghost is projected already, and stands for a spinor whose lower spins are zero. A branch
  // here would keep the loads of one direction from overlapping with the next.
  const bool is_ghost = GHOSTS && neighbour >= args.volume;
  const int row =
      (neighbour - int(is_ghost ? args.first_ghost : args.source_first)) * SPINORS + own;
  const Quad<T>* quads = (is_ghost ? args.ghost : args.source) + lane +
                         Index(row) * (is_ghost ? 3 * LANES : 6 * LANES);
  Complex<T> spinor[12];
  UNROLL for (int q = 0; q < 6; q++) {
    Quad<T> quad = {};
    if (q < 3 || !is_ghost) quad = quads[q * LANES];
    spinor[2 * q] = quad.z[0];
    spinor[2 * q + 1] = quad.z[1];
  }
  project(spinor, direction, DAGGER, half);
  auto add = [&](int spin, int a, Complex<T> moved) {
    const int lower = gamma_column(mu, spin);
    const Complex<T> rebuilt = times_i_power(projector_power(direction, lower, DAGGER), moved);
    sum[3 * spin + a] = direction == 0 ? moved : sum[3 * spin + a] + moved;
    sum[3 * lower + a] = direction == 0 ? rebuilt : sum[3 * lower + a] + rebuilt;
  };
  if (is_unit) {
    UNROLL for (int i = 0; i < 6; i++) add(i / 3, i % 3, (forward ? unit : conj(unit)) * half[i]);
    return;
  }
  Complex<T> link[10];
  load_link(args, mu, forward ? site : neighbour, link);
  UNROLL for (int spin = 0; spin < 2; spin++) {
    UNROLL for (int a = 0; a < 3; a++) {
      auto entry = [&](int b) { return forward ? link[3 * a + b] : conj(link[3 * b + a]); };
      Complex<T> moved = entry(0) * half[3 * spin];
      UNROLL for (int b = 1; b < 3; b++) moved = mul_add(entry(b), half[3 * spin + b], moved);
      add(spin, a, moved);
    }
  }
}
