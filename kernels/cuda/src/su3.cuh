// 3×3 matrices in double precision, and walks over links stored as (T, Z, Y, X, 4, 3, 3).
#pragma once
#include "numbers.cuh"

using Z = Complex<double>;

struct Matrix {
  Z at[3][3];
};

#define EACH_ENTRY(i, j) UNROLL for (int i = 0; i < 3; i++) UNROLL for (int j = 0; j < 3; j++)

INLINE Matrix identity() {
  Matrix out;
  EACH_ENTRY(i, j) out.at[i][j] = {double(i == j), 0};
  return out;
}
INLINE Matrix adjoint(const Matrix& a) {
  Matrix out;
  EACH_ENTRY(i, j) out.at[i][j] = conj(a.at[j][i]);
  return out;
}
INLINE Matrix operator+(Matrix a, const Matrix& b) {
  EACH_ENTRY(i, j) a.at[i][j] = a.at[i][j] + b.at[i][j];
  return a;
}
INLINE Matrix operator*(double weight, Matrix a) {
  EACH_ENTRY(i, j) a.at[i][j] = weight * a.at[i][j];
  return a;
}
INLINE Matrix operator*(const Matrix& a, const Matrix& b) {
  Matrix out = {};
  EACH_ENTRY(i, j) {
    UNROLL for (int k = 0; k < 3; k++) out.at[i][j] = mul_add(a.at[i][k], b.at[k][j], out.at[i][j]);
  }
  return out;
}
INLINE Z trace(const Matrix& a) { return a.at[0][0] + a.at[1][1] + a.at[2][2]; }

// Entry j of the cross product of the first two rows.
INLINE Z cross(const Matrix& a, int j) {
  const int k = (j + 1) % 3, l = (j + 2) % 3;
  return a.at[0][k] * a.at[1][l] - a.at[0][l] * a.at[1][k];
}

// Extents include the ghosts; an axis without ghosts wraps around.
struct LinkArray {
  Matrix* links;
  Index extent[4], depth[4];

  INLINE Index interior_sites() const {
    Index sites = 1;
    for (int mu = 0; mu < 4; mu++) sites *= extent[mu] - 2 * depth[mu];
    return sites;
  }

  INLINE int position_of(int interior_site) const {
    int position = 0, stride = 1;
    for (int mu = 0; mu < 4; mu++) {
      const int inner = extent[mu] - 2 * depth[mu];
      position += (interior_site % inner + int(depth[mu])) * stride;
      interior_site /= inner;
      stride *= extent[mu];
    }
    return position;
  }

  // Directions 4..7 step backward.
  INLINE int step(int position, int direction) const {
    const int mu = direction % 4, size = extent[mu];
    int stride = 1;
    UNROLL for (int nu = 0; nu < 3; nu++) stride *= nu < mu ? int(extent[nu]) : 1;
    const int place = position / stride % size;
    if (direction < 4) return position + (place == size - 1 ? 1 - size : 1) * stride;
    return position + (place == 0 ? size - 1 : -1) * stride;
  }

  // The link from `position` in this direction; moves `position` to its far end.
  INLINE Matrix follow(int& position, int direction) const {
    const int from = position;
    position = step(position, direction);
    const Matrix link = links[Index(direction < 4 ? from : position) * 4 + direction % 4];
    return direction < 4 ? link : adjoint(link);
  }

  // The product along the path `out`, `along`, then back against `out`.
  INLINE Matrix staple(int& position, int out, int along) const {
    Matrix product = follow(position, out);
    product = product * follow(position, along);
    return product * follow(position, out ^ 4);
  }

  // The loop that starts with `first` and then turns into `second`.
  INLINE Matrix leaf(int position, int first, int second) const {
    const Matrix open = staple(position, first, second);
    return open * follow(position, second ^ 4);
  }

  // The six three-link paths from x to x + μ.
  INLINE Matrix staple_sum(int position, int mu) const {
    Matrix sum = {};
#pragma unroll 1
    for (int out = 0; out < 8; out++) {
      int walker = position;
      if (out % 4 != mu) sum = sum + staple(walker, out, mu);
    }
    return sum;
  }
};
