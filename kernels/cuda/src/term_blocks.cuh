// One chiral block of a site term as a dense matrix, in double precision.
#pragma once
#include "spin.cuh"

using Z = Complex<double>;

INLINE void load_hermitian(const Quad<double>* blocks, Index site, int chirality,
                           Z (&matrix)[6][6]) {
  auto pair = [&](int index) {
    return blocks[first_quad(site, 18) + (chirality * 9 + index / 2) * GROUP].z[index % 2];
  };
  UNROLL for (int i = 0; i < 6; i++) {
    matrix[i][i] = {i % 2 ? pair(i / 2).im : pair(i / 2).re, 0};
    UNROLL for (int j = 0; j < i; j++) {
      matrix[i][j] = pair(below_diagonal(i, j));
      matrix[j][i] = conj(matrix[i][j]);
    }
  }
}

// Gauss-Jordan. Rows are exchanged by selection, which keeps the matrices in registers.
INLINE void invert(Z (&matrix)[6][6]) {
  int pivots[6];
  auto exchange = [](bool wanted, Z& a, Z& b) {
    const Z first = a;
    a = wanted ? b : a;
    b = wanted ? first : b;
  };
  UNROLL for (int k = 0; k < 6; k++) {
    pivots[k] = k;
    double largest = squared_norm(matrix[k][k]);
    UNROLL for (int i = k + 1; i < 6; i++) {
      if (squared_norm(matrix[i][k]) > largest) largest = squared_norm(matrix[i][k]), pivots[k] = i;
    }
    UNROLL for (int i = k + 1; i < 6; i++) {
      UNROLL for (int j = 0; j < 6; j++) exchange(i == pivots[k], matrix[k][j], matrix[i][j]);
    }
    const Z scale = reciprocal(matrix[k][k]);
    matrix[k][k] = {1, 0};
    UNROLL for (int j = 0; j < 6; j++) matrix[k][j] = scale * matrix[k][j];
    UNROLL for (int i = 0; i < 6; i++) {
      if (i == k) continue;
      const Z factor = -matrix[i][k];
      matrix[i][k] = {};
      UNROLL for (int j = 0; j < 6; j++) matrix[i][j] = mul_add(factor, matrix[k][j], matrix[i][j]);
    }
  }
  UNROLL for (int k = 4; k >= 0; k--) {
    UNROLL for (int j = k + 1; j < 6; j++) {
      UNROLL for (int i = 0; i < 6; i++) exchange(j == pivots[k], matrix[i][k], matrix[i][j]);
    }
  }
}
