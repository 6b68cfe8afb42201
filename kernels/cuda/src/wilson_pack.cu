// Spin-projects the sites that other ranks need, and stores them there.
//
// A thread makes one quad, so that a warp's stores are contiguous however few the lanes are.
//
// Constants: FIELD (precision), DAGGER, SPINORS (of a site).
#include "delivery.cuh"
#include "spin.cuh"

using T = Lane<FIELD>;

struct Args {
  Delivery delivery;
  const Quad<T>* source;
  Index lanes, source_first;
};

KERNEL wilson_pack(ARGS Args args) {
  const int lanes = args.lanes, row_quads = 3 * SPINORS * lanes;
  const Index row = thread_index() / row_quads;
  if (row >= args.delivery.count) return;
  const int at = thread_index() - row * row_quads, lane = at % lanes;
  const int own = at / lanes / 3, q = at / lanes % 3;
  const Shipment shipment = args.delivery.table[row];
  const Index site = (shipment.site - args.source_first) * SPINORS + own;
  const Quad<T>* spinor = args.source + site * 6 * lanes + lane;
  Quad<T> half = spinor[q * lanes];
  UNROLL for (int i = 0; i < 2; i++) {
    const int spin = (2 * q + i) / 3;
    const int partner = 3 * gamma_column(shipment.direction % 4, spin) + (2 * q + i) % 3;
    const Complex<T> lower = spinor[partner / 2 * lanes].z[partner % 2];
    half.z[i] = half.z[i] + times_i_power(projector_power(shipment.direction, spin, DAGGER), lower);
  }
  args.delivery.row_of<Quad<T>>(shipment, row_quads)[at] = half;
}
