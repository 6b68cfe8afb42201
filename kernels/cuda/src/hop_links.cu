// Lays out links for the hop, and marks the time links that are 1.
// Constants: MATRIX (precision), COMPRESSED.
#include "spin.cuh"

using Stored = MatrixQuad<MATRIX>;

constexpr double UNIT_DEFECT = 1e-14;

struct Args {
  Stored* out;
  unsigned char* is_unit;
  int* has_units;
  const Complex<double>* links;
  const int* positions;
  const int* last_slice;
  const Complex<double>* factors;
  Index sites;
};

INLINE void set_lowest_bit(Quad<double>& quad, int bit) {
  quad.z[0].re = __longlong_as_double((__double_as_longlong(quad.z[0].re) & ~1ll) | bit);
}
INLINE void set_lowest_bit(Quad<float>& quad, int bit) {
  quad.z[0].re = __uint_as_float((__float_as_uint(quad.z[0].re) & ~1u) | bit);
}
INLINE void set_lowest_bit(HalfQuad& quad, int bit) {
  quad.z[0].bits = (quad.z[0].bits & ~1u) | bit;
}

KERNEL hop_links(ARGS Args args) {
  const Index site = thread_index() / 4;
  const int mu = thread_index() % 4;
  if (site >= args.sites) return;
  const int variant = args.last_slice[site] >> mu & 1;
  const Complex<double> factor = args.factors[2 * mu + variant];
  const Complex<double>* link = args.links + (Index(args.positions[site]) * 4 + mu) * 9;
  if (mu == 3) {
    double defect = variant;
    UNROLL for (int i = 0; i < 9; i++) defect +=
        squared_norm(link[i] - Complex<double>{double(i % 4 == 0), 0});
    if ((args.is_unit[site] = defect < UNIT_DEFECT * UNIT_DEFECT)) *args.has_units = 1;
  }
  constexpr int QUADS = link_quads(COMPRESSED);
  UNROLL for (int q = 0; q < QUADS; q++) {
    Quad<double> quad = {factor * link[2 * q], {}};
    if (q < 4) quad.z[1] = factor * link[2 * q + 1];
    Stored stored;
    narrow(quad, stored);
    if (COMPRESSED && q == 0) set_lowest_bit(stored, variant);
    args.out[first_quad(site, 4 * QUADS) + (mu * QUADS + q) * GROUP] = stored;
  }
}
