// Partial inner products in double precision, summed in a fixed order.
// Constants: IN (precision), LEFT_TILE, RIGHT_TILE, MOST_FIELDS, MOST_THREADS.
//
// Neighbouring blocks take different tiles of the same rows, so a re-read comes from the L2 cache.
#include "field_access.cuh"

struct Args {
  Complex<double>* partials;  // (chunk, left, right, vector)
  Index rows, vectors, chunks, left_count, right_count;
  Index upper_only;  // tiles below the diagonal give zeros
  const void* lefts[MOST_FIELDS];
  const void* rights[MOST_FIELDS];
};

KERNEL dots(ARGS Args args) {
  constexpr int TILE = LEFT_TILE * RIGHT_TILE;
  __shared__ Complex<double> shared[TILE][MOST_THREADS];
  const int vectors = args.vectors, left_count = args.left_count, right_count = args.right_count;
  const int left_tiles = (left_count + LEFT_TILE - 1) / LEFT_TILE;
  const int right_tiles = (right_count + RIGHT_TILE - 1) / RIGHT_TILE;
  const int left = blockIdx.x / right_tiles % left_tiles * LEFT_TILE;
  const int right = blockIdx.x % right_tiles * RIGHT_TILE;
  const Index chunk = blockIdx.x / (left_tiles * right_tiles);
  RowThread thread(vectors);

  Complex<double> sums[TILE] = {};
  const Index rows = args.upper_only && right < left ? 0 : args.rows;
#pragma unroll(TILE < 3 ? 4 : 1)
  for (Index row = chunk * thread.groups + thread.group; row < rows;
       row += args.chunks * thread.groups) {
    Quad<double> a[LEFT_TILE], b[RIGHT_TILE];
    UNROLL for (int l = 0; l < LEFT_TILE; l++) {
      const void* field = args.lefts[min(left + l, left_count - 1)];
      a[l] = read_quad<IN, double>(field, row, vectors, thread.vector);
    }
    UNROLL for (int r = 0; r < RIGHT_TILE; r++) {
      const void* field = args.rights[min(right + r, right_count - 1)];
      b[r] = read_quad<IN, double>(field, row, vectors, thread.vector);
    }
    UNROLL for (int t = 0; t < TILE; t++) {
      UNROLL for (int i = 0; i < 2; i++) {
        sums[t] = mul_add(conj(a[t / RIGHT_TILE].z[i]), b[t % RIGHT_TILE].z[i], sums[t]);
      }
    }
  }

  for (int active = thread.groups; active > 1; active = (active + 1) / 2) {
    const int kept = (active + 1) / 2;
    if (thread.group >= kept && thread.group < active) {
      UNROLL for (int t = 0; t < TILE; t++) shared[t][threadIdx.x] = sums[t];
    }
    __syncthreads();
    if (thread.group + kept < active) {
      UNROLL for (int t = 0; t < TILE; t++) {
        sums[t] = sums[t] + shared[t][threadIdx.x + kept * vectors];
      }
    }
  }
  if (thread.group > 0) return;
  UNROLL for (int t = 0; t < TILE; t++) {
    const int l = left + t / RIGHT_TILE, r = right + t % RIGHT_TILE;
    if (l < left_count && r < right_count)
      args.partials[((chunk * left_count + l) * right_count + r) * vectors + thread.vector] =
          sums[t];
  }
}
