// Spin-projects the sites that other ranks need.
// Constants: FIELD (precision), DAGGER, SPINORS (of a site).
#include "spin.cuh"

using T = Lane<FIELD>;

struct Args {
  Quad<T>* out;
  const Quad<T>* source;
  const int* sites;
  const int* directions;
  Index count, lanes, source_first;
};

KERNEL wilson_pack(ARGS Args args) {
  const Index job = thread_index() / SPINORS, row = job / args.lanes, lane = job % args.lanes;
  const int own = thread_index() % SPINORS;
  if (row >= args.count) return;
  Complex<T> spinor[12], half[6];
  const Index site = (args.sites[row] - args.source_first) * SPINORS + own;
  load_components(args.source + site * 6 * args.lanes + lane, args.lanes, spinor);
  // A constant direction keeps the spinor in registers.
  const int wanted = args.directions[row];
  UNROLL for (int direction = 0; direction < 8; direction++) {
    if (direction == wanted) project(spinor, direction, DAGGER, half);
  }
  UNROLL for (int q = 0; q < 3; q++) {
    args.out[((row * SPINORS + own) * 3 + q) * args.lanes + lane] = {half[2 * q], half[2 * q + 1]};
  }
}
