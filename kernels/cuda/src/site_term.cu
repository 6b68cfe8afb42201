// out = term · source.
// Constants: FIELD, MATRIX (precisions), BLOCKS, SHIFTED, DAGGER, FLAVOURS, FACTOR.
#include "flavours.cuh"

using T = Lane<FIELD>;

struct Args {
  Quad<T>* out;
  const Quad<T>* source;
  Index count, lanes, first;
  TermOf<MatrixQuad<MATRIX>, FACTOR> term;
};

KERNEL site_term(ARGS Args args) {
  const Index job = thread_index() / FLAVOURS, row = job / args.lanes, lane = job % args.lanes;
  if (row >= args.count) return;
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    const Index at = ((row * FLAVOURS + own_flavour()) * 6 + chirality * 3) * args.lanes + lane;
    Complex<T> in[6], out[6];
    load_components(args.source + at, args.lanes, in);
    apply_term<BLOCKS, SHIFTED, DAGGER>(args.term, args.first + row, chirality, in, out);
    UNROLL for (int q = 0; q < 3; q++) args.out[at + q * args.lanes] = {out[2 * q], out[2 * q + 1]};
  }
}
