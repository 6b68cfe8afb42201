// Batches of small products out[i][v] = scale Σ_terms Σ_k L(i, k) R[k][v] + Σ plus on the tensor
// cores: the coarse Dslash, site matrices, restriction, prolongation and Gram matrices.
//
// MODE says where a job finds its items. A warp takes ROW_TILES × LANE_TILES tiles of one job.
// The order of the sum does not depend on that shape.
//
// Constants: MODE, MATRIX (L's precision), TERMS, K_QUADS, OUT_ITEMS (those of a job share R, and
// their rows fill the tiles together), OUT_QUADS, LANES, LEFT_LANES, TRANSPOSED (L's lanes run over
// k, not i), CONJUGATE, ROUGH (R is rounded to 16 bits), LISTED, GHOSTS, PLUS, ROW_TILES,
// LANE_TILES, UNROLLED_STEPS, THREADS.
#include "tensor.cuh"

enum Mode { STENCIL, DIAGONAL, MULTIPLY, RESTRICT, PROLONG, GRAM, ROTATE };

using Stored = MatrixQuad<MATRIX>;

struct Added {
  const Quad<float>* field;
  double weight;
};

struct Args {
  Quad<float>* out;
  const Stored* left;
  const Quad<float>* right;
  const Quad<float>* ghost;
  const int* table;  // neighbours, or aggregates
  const int* sites;
  Index jobs, out_first, left_first, right_first, first_ghost;
  Index extent;  // STENCIL: volume; MULTIPLY: slots; GRAM and ROTATE: items
  double scale;
  Added plus[3];
};

constexpr int RIGHT_SIZE = K_QUADS * LANES;
constexpr int LEFT_SIZE = (TRANSPOSED ? OUT_QUADS : K_QUADS) * LEFT_LANES;
constexpr int ROW_GROUPS = (OUT_ITEMS * OUT_QUADS + 4 * ROW_TILES - 1) / (4 * ROW_TILES);
constexpr int LANE_GROUPS = (LANES + 8 * LANE_TILES - 1) / (8 * LANE_TILES);
constexpr int STEPS = (TERMS * K_QUADS + 3) / 4;

// The item that holds a quad of a job's result, or -1. In transfers an item is half a site.
INLINE Index out_item(const Args& args, Index job, int quad) {
  const int part = OUT_ITEMS == 1 ? 0 : quad / OUT_QUADS;
  if (part >= OUT_ITEMS) return -1;
  if (MODE == STENCIL && LISTED) return args.sites[job] - args.out_first;
  if (MODE == ROTATE) return job * OUT_ITEMS + part < args.extent ? job * OUT_ITEMS + part : -1;
  if (MODE != PROLONG) return job;
  const int half = args.table[job * OUT_ITEMS + part];
  return half < 0 ? -1 : half - 2 * args.out_first;
}

// Null pointers for a term that does not exist.
struct Pair {
  const Stored* left;
  const Quad<float>* right;
};

INLINE Pair term_items(const Args& args, Index job, Index item, int term) {
  Index left = job, right = job;
  if constexpr (MODE == STENCIL) {
    left = (args.out_first + item) * TERMS + term;
    const int neighbour = args.table[left];
    if (GHOSTS && neighbour >= args.extent)
      return {args.left + left * LEFT_SIZE,
              args.ghost + (neighbour - args.first_ghost) * RIGHT_SIZE};
    right = neighbour - args.right_first;
  } else if constexpr (MODE == DIAGONAL) {
    left = args.out_first + job;
  } else if constexpr (MODE == MULTIPLY) {
    right = job / args.extent;
  } else if constexpr (MODE == RESTRICT) {
    const int half = args.table[job * TERMS + term];
    if (half < 0) return {};
    left = half - 2 * args.left_first;
    right = half - 2 * args.right_first;
  } else if constexpr (MODE == PROLONG) {
    left = item + (args.out_first - args.left_first) * 2;
  } else if constexpr (MODE == GRAM) {
    left = right = job * TERMS + term;
    if (left >= args.extent) return {};
  } else {
    left = item, right = 0;
  }
  return {args.left + left * LEFT_SIZE, args.right + right * RIGHT_SIZE};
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

template <typename Left>
INLINE void add_step(const Left (&lefts)[ROW_TILES], const Quad<float> (&rights)[LANE_TILES],
                     Tile (&tiles)[ROW_TILES][LANE_TILES]) {
  if constexpr (ROUGH) {
    Left rounded[LANE_TILES];
    UNROLL for (int v = 0; v < LANE_TILES; v++) narrow(rights[v], rounded[v]);
    UNROLL for (int r = 0; r < ROW_TILES; r++) multiply_add(lefts[r], rounded, tiles[r]);
  } else {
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

  Tile tiles[ROW_TILES][LANE_TILES] = {};
#pragma unroll UNROLLED_STEPS
  for (int step = 0; step < STEPS; step++) {
    const int flat = 4 * step + fragment_quad(), quad = flat % K_QUADS;
    const bool inside = TERMS * K_QUADS % 4 == 0 || flat < TERMS * K_QUADS;
    const int term = !inside ? 0 : K_QUADS % 4 == 0 ? 4 * step / K_QUADS : flat / K_QUADS;
    const Quad<float>* right = term_items(args, job, items[0], term).right;
    const bool present = inside && ((MODE != RESTRICT && MODE != GRAM) || right);
    Quad<float> rights[LANE_TILES] = {};
    UNROLL for (int v = 0; v < LANE_TILES; v++) {
      const int lane = first_lane + 8 * v;
      if (present && (LANES % (8 * LANE_TILES) == 0 || lane < LANES))
        rights[v] = right[quad * LANES + lane];
    }
    Stored lefts[ROW_TILES];
    UNROLL for (int r = 0; r < ROW_TILES; r++) {
      lefts[r] = load_left(term_items(args, job, items[r], term).left,
                           within_item(first_row + 8 * r + fragment_column()), quad,
                           present && (MODE < PROLONG || items[r] >= 0));
    }
    add_step(lefts, rights, tiles);
  }

  UNROLL for (int r = 0; r < ROW_TILES; r++) {
    const int row = first_row + 8 * r + 2 * fragment_quad(), quad = within_item(row) / 2;
    const Index item = out_item(args, job, row / 2);
    UNROLL for (int v = 0; v < LANE_TILES; v++) {
      const int lane = first_lane + 8 * v;
      if (item < 0 || quad >= OUT_QUADS || lane >= LANES) continue;
      const Index at = (item * OUT_QUADS + quad) * LANES + lane;
      Quad<float> value = tiles[r][v].quad();
      UNROLL for (int i = 0; i < 2; i++) value.z[i] = float(args.scale) * value.z[i];
      UNROLL for (int p = 0; p < PLUS; p++) {
        const Quad<float> added = args.plus[p].field[at];
        UNROLL for (int i = 0; i < 2; i++) {
          value.z[i] = mul_add(float(args.plus[p].weight), added.z[i], value.z[i]);
        }
      }
      args.out[at] = value;
    }
  }
}
