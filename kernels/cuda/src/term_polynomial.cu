// A real polynomial of a Hermitian site term, by Horner's rule on one column at a time.
#include "term_blocks.cuh"

struct Args {
  Quad<double>* out;
  const double* coefficients;
  const double* scales;
  const double* offsets;
  Index volume, weighted_sites, degree;
  TermArgs<Quad<double>> term;
};

KERNEL term_polynomial(ARGS Args args) {
  const Index site = thread_index() % args.volume;
  const int chirality = thread_index() / args.volume;
  if (chirality > 1) return;
  Z matrix[6][6];
  load_hermitian(args.term.blocks, site, chirality, matrix);
  UNROLL for (int i = 0; i < 6; i++) matrix[i][i].re += args.term.shift_re;
  // The copies that fill up the last group follow the last site.
  const Index own = site < args.weighted_sites ? site : args.weighted_sites - 1;
  const double scale = own < 0 ? 1 : args.scales[own], offset = own < 0 ? 0 : args.offsets[own];
  Quad<double>* out = args.out + first_quad(site, 18) + chirality * 9 * GROUP;
  auto pair = [&](int index) -> Z& { return out[index / 2 * GROUP].z[index % 2]; };
#pragma unroll 1
  for (int column = 0; column < 6; column++) {
    Z sum[6] = {};
#pragma unroll 1
    for (int power = args.degree; power >= 0; power--) {
      Z next[6];
      UNROLL for (int i = 0; i < 6; i++) {
        next[i] =
            mul_add(matrix[i][i].re, sum[i], Z{i == column ? args.coefficients[power] : 0, 0});
        UNROLL for (int j = 0; j < 6; j++) {
          if (j != i) next[i] = mul_add(matrix[i][j], sum[j], next[i]);
        }
      }
      UNROLL for (int i = 0; i < 6; i++) sum[i] = next[i];
    }
    UNROLL for (int i = 0; i < 6; i++) {
      if (i == column) (i % 2 ? pair(i / 2).im : pair(i / 2).re) = fma(scale, sum[i].re, offset);
      if (i > column) pair(below_diagonal(i, column)) = scale * sum[i];
    }
  }
}
