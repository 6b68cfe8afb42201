// Batches of small products out[i][v] = Σ_k L(i, k) R[k][v] on the tensor cores: site matrices,
// prolongation and rotations. Long sums are in long_product.cu.
//
// MODE says where a job finds its items. A warp takes ROW_TILES × LANE_TILES tiles of one job.
// The order of the sum does not depend on that shape.
//
// Constants: MODE, MATRIX (L's precision), K_QUADS, OUT_ITEMS (those of a job share R, and their
// rows fill the tiles together), OUT_QUADS, LANES, LEFT_LANES, TRANSPOSED (L's lanes run over k,
// not i), CONJUGATE, ROW_TILES, LANE_TILES, UNROLLED_STEPS, THREADS.
#include "tensor.cuh"

enum Mode { DIAGONAL, MULTIPLY, PROLONG, ROTATE };

using Stored = MatrixQuad<MATRIX>;

struct Args {
  Quad<float>* out;
  const Stored* left;
  const Quad<float>* right;
  const int* aggregates;
  Index jobs, out_first, left_first;
  Index extent;  // MULTIPLY: slots; ROTATE: items
};

constexpr int RIGHT_SIZE = K_QUADS * LANES;
constexpr int LEFT_SIZE = (TRANSPOSED ? OUT_QUADS : K_QUADS) * LEFT_LANES;
constexpr int ROW_GROUPS = (OUT_ITEMS * OUT_QUADS + 4 * ROW_TILES - 1) / (4 * ROW_TILES);
constexpr int LANE_GROUPS = (LANES + 8 * LANE_TILES - 1) / (8 * LANE_TILES);
constexpr int STEPS = (K_QUADS + 3) / 4;

// The item that holds a quad of a job's result, or -1. In transfers an item is half a site.
INLINE Index out_item(const Args& args, Index job, int quad) {
  const int part = OUT_ITEMS == 1 ? 0 : quad / OUT_QUADS;
  if (part >= OUT_ITEMS) return -1;
  if (MODE == ROTATE) return job * OUT_ITEMS + part < args.extent ? job * OUT_ITEMS + part : -1;
  if (MODE != PROLONG) return job;
  const int half = args.aggregates[job * OUT_ITEMS + part];
  return half < 0 ? -1 : half - 2 * args.out_first;
}

INLINE const Stored* left_item(const Args& args, Index item) {
  return args.left +
         (item + (args.out_first - args.left_first) * (MODE == PROLONG ? 2 : 1)) * LEFT_SIZE;
}

INLINE const Quad<float>* right_item(const Args& args, Index job) {
  return args.right + (MODE == MULTIPLY ? job / args.extent
                       : MODE == ROTATE ? 0
                                        : job) *
                          RIGHT_SIZE;
}

INLINE Stored load_left(const Stored* item, int row, int quad, bool present) {
  Stored value = {};
  if constexpr (TRANSPOSED) {
    const auto entries = &item->z[0];
    UNROLL for (int i = 0; i < 2; i++) {
      if (present && row < 2 * OUT_QUADS && 2 * quad + i < LEFT_LANES)
        value.z[i] = entries[entry_offset(row, 2 * quad + i, LEFT_LANES)];
    }
  } else {
    if (present && row < LEFT_LANES) value = item[quad * LEFT_LANES + row];
  }
  return CONJUGATE ? Stored{conj(value.z[0]), conj(value.z[1])} : value;
}

INLINE void add_step(const Stored (&lefts)[ROW_TILES], const Quad<float> (&rights)[LANE_TILES],
                     Tile (&tiles)[ROW_TILES][LANE_TILES]) {
  const Operands<Quad<float>, LANE_TILES> operands(rights);
  UNROLL for (int r = 0; r < ROW_TILES; r++) {
    Quad<float> left;
    expand(lefts[r], left);
    if constexpr (STEPS <= 4) {
      operands.add_briefly<MATRIX == HALF>(left, tiles[r]);
    } else {
      operands.add<MATRIX == HALF>(left, tiles[r]);
    }
  }
}

KERNEL __launch_bounds__(THREADS) product(ARGS Args args) {
  const Index warp = thread_index() / WARP, job = warp / (ROW_GROUPS * LANE_GROUPS);
  if (job >= args.jobs) return;
  const int first_row = warp % ROW_GROUPS * 8 * ROW_TILES;
  const int first_lane = warp / ROW_GROUPS % LANE_GROUPS * 8 * LANE_TILES + fragment_column();
  auto within_item = [](int row) { return OUT_ITEMS == 1 ? row : row % (2 * OUT_QUADS); };
  Index items[ROW_TILES];
  UNROLL for (int r = 0; r < ROW_TILES; r++) {
    items[r] = out_item(args, job, (first_row + 8 * r + fragment_column()) / 2);
  }

  const Quad<float>* right = right_item(args, job);
  Tile tiles[ROW_TILES][LANE_TILES] = {};
#pragma unroll UNROLLED_STEPS
  for (int step = 0; step < STEPS; step++) {
    const int quad = 4 * step + fragment_quad();
    const bool present = K_QUADS % 4 == 0 || quad < K_QUADS;
    Quad<float> rights[LANE_TILES] = {};
    UNROLL for (int v = 0; v < LANE_TILES; v++) {
      const int lane = first_lane + 8 * v;
      if (present && (LANES % (8 * LANE_TILES) == 0 || lane < LANES))
        rights[v] = right[quad * LANES + lane];
    }
    Stored lefts[ROW_TILES];
    UNROLL for (int r = 0; r < ROW_TILES; r++) {
      lefts[r] =
          load_left(left_item(args, items[r]), within_item(first_row + 8 * r + fragment_column()),
                    quad, present && (MODE < PROLONG || items[r] >= 0));
    }
    add_step(lefts, rights, tiles);
  }

  UNROLL for (int r = 0; r < ROW_TILES; r++) {
    const int row = first_row + 8 * r + 2 * fragment_quad(), quad = within_item(row) / 2;
    const Index item = out_item(args, job, row / 2);
    UNROLL for (int v = 0; v < LANE_TILES; v++) {
      const int lane = first_lane + 8 * v;
      if (item < 0 || quad >= OUT_QUADS || lane >= LANES) continue;
      args.out[(item * OUT_QUADS + quad) * LANES + lane] = tiles[r][v].quad();
    }
  }
}
