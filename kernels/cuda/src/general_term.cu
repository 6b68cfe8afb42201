// A Hermitian site term plus a shift that differs on a range of sites, or the inverse of that, as
// general blocks. Constants: MATRIX (precision), INVERSE.
#include "term_blocks.cuh"

struct Args {
  MatrixQuad<MATRIX>* out;
  int* singular;
  Index volume;
  TermArgs<Quad<double>> term;
  Index start, stop;
  double more_re, more_im;
};

KERNEL general_term(ARGS Args args) {
  const Index site = thread_index() % args.volume;
  const int chirality = thread_index() / args.volume;
  if (chirality > 1) return;
  Z matrix[6][6], shift = {args.term.shift_re, args.term.shift_im};
  load_hermitian(args.term.blocks, site, chirality, matrix);
  if (site >= args.start && site < args.stop) shift = shift + Z{args.more_re, args.more_im};
  UNROLL for (int i = 0; i < 6; i++) matrix[i][i] =
      matrix[i][i] + (chirality ? conj(shift) : shift);
  if constexpr (INVERSE) invert(matrix);
  double size = 0;
  UNROLL for (int q = 0; q < 18; q++) {
    const Z first = matrix[q / 3][q % 3 * 2], second = matrix[q / 3][q % 3 * 2 + 1];
    size += squared_norm(first) + squared_norm(second);
    narrow(Quad<double>{first, second},
           args.out[first_quad(site, 36) + (chirality * 18 + q) * GROUP]);
  }
  if (!isfinite(size)) *args.singular = 1;
}
