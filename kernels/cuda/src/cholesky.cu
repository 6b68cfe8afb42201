// Factors one Gram matrix per block of threads: see Backend.cholesky. Thread j owns column j.
// Constants: VECTORS, IN_SHARED (else the work is done in `scratch`).
#include "numbers.cuh"

using Z = Complex<double>;

struct Args {
  Complex<float>* inverse;
  Complex<float>* product;
  float* smallest_pivots;
  const Complex<float>* gram;
  const Complex<float>* earlier;
  Z* scratch;
  double shift;
};

constexpr int STRIDE = VECTORS + 1;
constexpr int ROWS = VECTORS + VECTORS % 2;

KERNEL cholesky(ARGS Args args) {
  __shared__ Z shared[IN_SHARED ? VECTORS * STRIDE : 1];
  __shared__ double pivots[VECTORS];
  // R fills the upper triangle, and the transpose of its inverse the part below the diagonal.
  Z* work = IN_SHARED ? shared : args.scratch + Index(blockIdx.x) * VECTORS * STRIDE;
  const int j = threadIdx.x;
  auto at = [](int row, int column) {
    return Index(blockIdx.x) * ROWS * VECTORS + entry_offset(row, column, VECTORS);
  };

  double smallest = 1e30;
  for (int i = 0; i < VECTORS; i++) {
    Z rest = convert<double>(args.gram[at(i, j)]);
    if (j >= i) {
      if (j == i) rest.re *= 1 + args.shift;
      for (int k = 0; k < i; k++)
        rest = mul_add(-conj(work[k * STRIDE + i]), work[k * STRIDE + j], rest);
      if (j == i) pivots[i] = rest.re, rest.im = 0;
    }
    __syncthreads();
    const double pivot = pivots[i], relative = pivot / args.gram[at(i, i)].re;
    smallest = pivot > 0 && isfinite(relative) ? fmin(smallest, relative) : 0;
    if (j >= i) work[i * STRIDE + j] = (1 / sqrt(pivot)) * rest;
    __syncthreads();
  }
  if (j == 0) args.smallest_pivots[blockIdx.x] = smallest;

  const double own = 1 / work[j * STRIDE + j].re;
  for (int i = ROWS - 1; i >= 0; i--) {
    Z inverse = {i == j ? own : 0, 0}, product = {};
    if (i < j) {
      Z sum = own * work[i * STRIDE + j];
      for (int k = i + 1; k < j; k++)
        sum = mul_add(work[i * STRIDE + k], work[j * STRIDE + k], sum);
      work[j * STRIDE + i] = inverse = (-1 / work[i * STRIDE + i].re) * sum;
    }
    if (args.earlier) {
      for (int k = i; k <= j; k++)
        product = mul_add(work[i * STRIDE + k], convert<double>(args.earlier[at(k, j)]), product);
    } else if (i <= j) {
      product = work[i * STRIDE + j];
    }
    args.inverse[at(i, j)] = convert<float>(inverse);
    args.product[at(i, j)] = convert<float>(product);
  }
}
