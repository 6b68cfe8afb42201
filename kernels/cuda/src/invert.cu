// Inverts one dense matrix per block by Gauss-Jordan with row pivoting.
// Constants: SIZE, PADDED, IN_SHARED (else the work is done in `scratch`).
#include "numbers.cuh"

using Z = Complex<float>;

struct Args {
  Z* out;
  const Z* matrices;
  Z* scratch;
  int* singular;
};

constexpr int STRIDE = SIZE + 1;

// The row at or below the diagonal with the largest entry in column k. For one whole warp.
INLINE int find_pivot(const Z* work, int k) {
  float largest = -1;
  int best = k;
  for (int row = k + threadIdx.x; row < SIZE; row += 32) {
    const float size = squared_norm(work[row * STRIDE + k]);
    if (size > largest) largest = size, best = row;
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    const float other = __shfl_xor_sync(~0u, largest, distance);
    const int other_row = __shfl_xor_sync(~0u, best, distance);
    if (other > largest) largest = other, best = other_row;
  }
  return best;
}

// A thread keeps to a few columns, whose part of the pivot row stays in registers.
INLINE void eliminate(Z* work, const Z* pivot_row, const Z* pivot_column, int k) {
  constexpr int ACROSS = 16, COLUMNS = (SIZE + ACROSS - 1) / ACROSS;
  const int first = threadIdx.x % ACROSS;
  Z factors[COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; c++) factors[c] =
      pivot_row[min(first + c * ACROSS, SIZE - 1)];
  for (int row = threadIdx.x / ACROSS; row < SIZE; row += blockDim.x / ACROSS) {
    const Z weight = row == k ? Z{1, 0} : -pivot_column[row];
    Z *entries = work + row * STRIDE + first, kept[COLUMNS] = {};
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      const int column = first + c * ACROSS;
      if (column < SIZE && column != k && row != k) kept[c] = entries[c * ACROSS];
    }
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      if (first + c * ACROSS < SIZE) entries[c * ACROSS] = mul_add(weight, factors[c], kept[c]);
    }
  }
}

KERNEL invert(ARGS Args args) {
  __shared__ Z shared[IN_SHARED ? SIZE * STRIDE : 1], pivot_row[SIZE], pivot_column[SIZE];
  __shared__ int row_of_step[SIZE], source_column[SIZE];
  Z* work = IN_SHARED ? shared : args.scratch + Index(blockIdx.x) * SIZE * STRIDE;
  const Index first = Index(blockIdx.x) * PADDED * PADDED;
  for (int n = threadIdx.x; n < SIZE * SIZE; n += blockDim.x) {
    const int row = n % SIZE, column = n / SIZE;
    work[row * STRIDE + column] =
        args.matrices[first +
                      entry_offset(padded_index(column, SIZE), padded_index(row, SIZE), PADDED)];
  }
  __syncthreads();

  for (int k = 0; k < SIZE; k++) {
    if (threadIdx.x < 32) {
      const int best = find_pivot(work, k);
      if (threadIdx.x == 0) row_of_step[k] = best;
    }
    __syncthreads();
    const int pivot = row_of_step[k];
    const Z scale = reciprocal(work[pivot * STRIDE + k]);
    for (int n = threadIdx.x; n < SIZE; n += blockDim.x) {
      pivot_row[n] = n == k ? scale : scale * work[pivot * STRIDE + n];
      pivot_column[n] = work[(n == pivot ? k : n) * STRIDE + k];
      if (n != k) work[pivot * STRIDE + n] = work[k * STRIDE + n];
    }
    __syncthreads();
    eliminate(work, pivot_row, pivot_column, k);
    __syncthreads();
  }

  // Exchanging rows of the matrix has exchanged the inverse's columns.
  for (int column = threadIdx.x; column < SIZE; column += blockDim.x) {
    int source = column;
    for (int k = 0; k < SIZE; k++)
      source = source == k ? row_of_step[k] : source == row_of_step[k] ? k : source;
    source_column[column] = source;
  }
  __syncthreads();
  for (int n = threadIdx.x; n < PADDED * PADDED; n += blockDim.x) {
    const int row = plain_index(n / 2 % PADDED, SIZE);
    const int column = plain_index(n / (2 * PADDED) * 2 + n % 2, SIZE);
    const Z value = row < 0 || column < 0 ? Z{} : work[row * STRIDE + source_column[column]];
    if (!isfinite(squared_norm(value))) *args.singular = 1;
    args.out[first + n] = value;
  }
}
