// Rounds a Hermitian site term, or the inverse of it plus its shift.
// Constants: MATRIX (precision), BLOCKS (the result's kind), INVERSE.
#include "term_blocks.cuh"

struct Args {
  MatrixQuad<MATRIX>* out;
  int* singular;
  Index volume;
  TermArgs<Quad<double>> term;
};

KERNEL convert_term(ARGS Args args) {
  const Index volume = args.volume, site = thread_index() % volume;
  const int chirality = thread_index() / volume;
  if (chirality > 1) return;
  Z pairs[36];
  UNROLL for (int q = 0; q < 9; q++) {
    const Quad<double> quad = args.term.blocks[first_quad(site, 18) + (chirality * 9 + q) * GROUP];
    pairs[2 * q] = quad.z[0];
    pairs[2 * q + 1] = quad.z[1];
  }
  if constexpr (INVERSE) {
    Z matrix[6][6];
    const Z shift = {args.term.shift_re, chirality ? -args.term.shift_im : args.term.shift_im};
    UNROLL for (int i = 0; i < 6; i++) {
      matrix[i][i] = Z{i % 2 ? pairs[i / 2].im : pairs[i / 2].re, 0} + shift;
      UNROLL for (int j = 0; j < i; j++) {
        matrix[i][j] = pairs[below_diagonal(i, j)];
        matrix[j][i] = conj(matrix[i][j]);
      }
    }
    invert(matrix);
    double size = 0;
    UNROLL for (int i = 0; i < 6; i++) {
      if (BLOCKS == HERMITIAN) (i % 2 ? pairs[i / 2].im : pairs[i / 2].re) = matrix[i][i].re;
      UNROLL for (int j = 0; j < 6; j++) {
        size += squared_norm(matrix[i][j]);
        if (BLOCKS == GENERAL) pairs[6 * i + j] = matrix[i][j];
        if (BLOCKS == HERMITIAN && j < i) pairs[below_diagonal(i, j)] = matrix[i][j];
      }
    }
    if (!isfinite(size)) *args.singular = 1;
  }
  constexpr int QUADS = block_quads(BLOCKS);
  UNROLL for (int q = 0; q < QUADS; q++) {
    narrow(Quad<double>{pairs[2 * q], pairs[2 * q + 1]},
           args.out[first_quad(site, 2 * QUADS) + (chirality * QUADS + q) * GROUP]);
  }
}
