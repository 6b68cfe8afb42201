// The hop of all slices with its fused fifth dimension: see Backend.mobius_hop.
//
// A column is one site and lane. A block takes COLUMNS of them, with a thread for each slice, so
// all slices share a link's load. The results then turn round in shared memory: a thread takes one
// component of a column's slices, and runs the chain in its registers.
//
// Constants: FIELD, MATRIX (precisions), LS, LANES, DAGGER, COMPRESSED, LISTED, GHOSTS, PLUS,
// AFTER, REAL, ALSO, COLUMNS, RESIDENT_BLOCKS.
#include "chain.cuh"
#include "hop.cuh"

struct Args {
  Quad<T>* out;
  Quad<T>* also;
  const Quad<T>* source;
  const Quad<T>* ghost;
  const NeighbourRow* neighbours;
  const int* sites;
  const Stored* links;
  const Factor* third_row;
  const Step* steps;
  Index count, out_first, source_first, first_ghost, volume;
  double scale;
  Added plus[4];
};

constexpr int THREADS = LS * COLUMNS, SLICE_QUADS = 6 * LANES;

struct Column {
  bool exists;
  int site, lane;
  Index first_quad;

  INLINE Column(const Args& args, int number) {
    const Index column = Index(blockIdx.x) * COLUMNS + number, job = column / LANES;
    exists = job < args.count, lane = column % LANES;
    site = LISTED && exists ? args.sites[job] : int(args.out_first + job);
    first_quad = (site - args.out_first) * (LS * SLICE_QUADS) + lane;
  }
};

INLINE void store_slice(const Args& args, Index first, Value (&sum)[12]) {
  UNROLL for (int i = 0; i < 12; i++) sum[i] = real_constant<T>(args.scale) * sum[i];
  UNROLL for (int p = 0; p < PLUS; p++) {
    const T weight = real_constant<T>(args.plus[p].weight);
    UNROLL for (int q = 0; q < 6; q++) {
      const Quad<T> added = load_once(args.plus[p].field + first + q * LANES);
      UNROLL for (int i = 0; i < 2; i++) {
        sum[2 * q + i] = mul_add(weight, added.z[i], sum[2 * q + i]);
      }
    }
  }
  UNROLL for (int q = 0; q < 6; q++) {
    store_once(args.out + first + q * LANES, Quad<T>{sum[2 * q], sum[2 * q + 1]});
  }
}

INLINE void store_component(const Args& args, const Quad<T> (&hopped)[LS][6][COLUMNS], int item) {
  const int i = item % 2, number = item / 2 % COLUMNS, q = item / (2 * COLUMNS), chirality = q / 3;
  const Column column(args, number);
  if (!column.exists) return;
  const Step* steps = args.steps + chirality * LS;
  auto at = [&](int k) { return column.first_quad + (slice_at(k, chirality) * 6 + q) * LANES; };
  Value x[LS];
  UNROLL for (int k = 0; k < LS; k++) x[k] = hopped[slice_at(k, chirality)][q][number].z[i];
  apply_chain<DAGGER>(steps, x);
  UNROLL for (int k = 0; k < LS; k++) x[k] = real_constant<T>(args.scale) * x[k];
  UNROLL for (int p = 0; p < PLUS; p++) {
    const T weight = real_constant<T>(args.plus[p].weight);
    UNROLL for (int k = 0; k < LS; k++) x[k] =
        mul_add(weight, load_once(&args.plus[p].field[at(k)].z[i]), x[k]);
  }
  UNROLL for (int k = 0; k < LS; k++) store_once(&args.out[at(k)].z[i], x[k]);
  if constexpr (ALSO) {
    apply_chain<!DAGGER>(steps, x);
    UNROLL for (int k = 0; k < LS; k++) store_once(&args.also[at(k)].z[i], x[k]);
  }
}

KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) mobius_hop(ARGS Args args) {
  const int slice = threadIdx.x / COLUMNS, number = threadIdx.x % COLUMNS;
  const Column column(args, number);
  Value sum[12] = {};
  if (column.exists) {
    const NeighbourRow neighbours = args.neighbours[column.site];
    UNROLL for (int step = 0; step < 8; step++) {
      const int direction = step / 2 + step % 2 * 4;
      add_direction<LS>(args, direction, column.site, neighbours.site[direction], slice,
                        column.lane, sum);
    }
  }
  if constexpr (AFTER) {
    __shared__ Quad<T> hopped[LS][6][COLUMNS];
    UNROLL for (int q = 0; q < 6; q++) hopped[slice][q][number] = {sum[2 * q], sum[2 * q + 1]};
    __syncthreads();
    for (int item = threadIdx.x; item < 12 * COLUMNS; item += THREADS) {
      store_component(args, hopped, item);
    }
  } else if (column.exists) {
    store_slice(args, column.first_quad + slice * SLICE_QUADS, sum);
  }
}
