// The sum of each column of a real matrix, in double precision and a fixed order.
// Constants: IN (precision), COLUMNS_PER_BLOCK, GROUPS.
#include "numbers.cuh"

struct Args {
  double* sums;
  const Lane<IN>* matrix;
  Index rows, columns;
};

KERNEL column_sums(ARGS Args args) {
  __shared__ double shared[GROUPS][COLUMNS_PER_BLOCK];
  const int place = threadIdx.x % COLUMNS_PER_BLOCK, group = threadIdx.x / COLUMNS_PER_BLOCK;
  const Index column = Index(blockIdx.x) * COLUMNS_PER_BLOCK + place;
  double sum = 0;
  if (column < args.columns) {
#pragma unroll 8
    for (Index row = group; row < args.rows; row += GROUPS)
      sum += args.matrix[row * args.columns + column];
  }
  shared[group][place] = sum;
  __syncthreads();
  if (group > 0 || column >= args.columns) return;
  for (int other = 1; other < GROUPS; other++) sum += shared[other][place];
  args.sums[column] = sum;
}
