// Batches of small products out[i][v] = scale Σ_terms Σ_k L(i, k) R[k][v] + Σ plus on the tensor
// cores: the coarse Dslash, site matrices, restriction, prolongation and Gram matrices.
//
// MODE says where a job finds its items. A warp takes ROW_TILES × LANE_TILES tiles of one job.
// The order of the sum does not depend on that shape.
//
// Constants: MODE, MATRIX (L's precision), TERMS, K_QUADS, OUT_QUADS, LANES, LEFT_LANES,
// TRANSPOSED (L's lanes run over k, not i), CONJUGATE, LISTED, GHOSTS, PLUS, ROW_TILES, LANE_TILES,
// THREADS.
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
  const int* table;  // neighbours, or the members of blocks
  const int* sites;
  Index jobs, out_first, left_first, right_first, first_ghost;
  Index extent;  // STENCIL: volume; MULTIPLY: slots; PROLONG: block width; GRAM: items
  double scale;
  Added plus[3];
};

constexpr int RIGHT_SIZE = K_QUADS * LANES;
constexpr int LEFT_SIZE = (TRANSPOSED ? OUT_QUADS : K_QUADS) * LEFT_LANES;
constexpr int ROW_GROUPS = (OUT_QUADS + 4 * ROW_TILES - 1) / (4 * ROW_TILES);
constexpr int LANE_GROUPS = (LANES + 8 * LANE_TILES - 1) / (8 * LANE_TILES);
constexpr int STEPS = (TERMS * K_QUADS + 3) / 4;

// The item that a job writes, or -1. In transfers an item is one chirality of a site.
INLINE Index out_item(const Args& args, Index job) {
  if (MODE == STENCIL && LISTED) return args.sites[job] - args.out_first;
  if (MODE != PROLONG) return job;
  const int site = args.table[job / 2];
  return site < 0 ? -1 : (site - args.out_first) * 2 + job % 2;
}

struct Pair {
  const Stored* left;
  const Quad<float>* right;
  bool present;
};

INLINE Pair term_items(const Args& args, Index job, Index item, int term) {
  Index left = job, right = job;
  bool present = true;
  if constexpr (MODE == STENCIL) {
    left = (args.out_first + item) * 8 + term;
    const int neighbour = args.table[left];
    if (GHOSTS && neighbour >= args.extent)
      return {args.left + left * LEFT_SIZE,
              args.ghost + (neighbour - args.first_ghost) * RIGHT_SIZE, true};
    right = neighbour - args.right_first;
  } else if constexpr (MODE == DIAGONAL) {
    left = args.out_first + job;
  } else if constexpr (MODE == MULTIPLY) {
    right = job / args.extent;
  } else if constexpr (MODE == RESTRICT) {
    const int site = args.table[job / 2 * TERMS + term];
    present = site >= 0;
    left = (site - args.left_first) * 2 + job % 2;
    right = (site - args.right_first) * 2 + job % 2;
  } else if constexpr (MODE == PROLONG) {
    left = item + (args.out_first - args.left_first) * 2;
    right = unsigned(job / 2) / unsigned(args.extent) * 2 + job % 2;
  } else if constexpr (MODE == GRAM) {
    left = right = job * TERMS + term;
    present = left < args.extent;
  } else {
    right = 0;
  }
  return {args.left + left * LEFT_SIZE, args.right + right * RIGHT_SIZE, present};
}

INLINE Operand load_left(const Stored* item, int row, int quad, bool present) {
  Quad<float> value = {};
  if constexpr (TRANSPOSED) {
    const auto entries = reinterpret_cast<const Complex<float>*>(item);
    UNROLL for (int i = 0; i < 2; i++) {
      if (present && row < 2 * OUT_QUADS && 2 * quad + i < LEFT_LANES)
        value.z[i] = entries[entry_offset(row, 2 * quad + i, LEFT_LANES)];
    }
  } else {
    Stored stored = {};
    if (present && row < LEFT_LANES) stored = item[quad * LEFT_LANES + row];
    expand(stored, value);
  }
  if (CONJUGATE) value = conj(value);
  return MATRIX == HALF ? Operand{value, {}} : split(value);
}

KERNEL __launch_bounds__(THREADS) product(ARGS Args args) {
  const Index warp = thread_index() / WARP, job = warp / (ROW_GROUPS * LANE_GROUPS);
  if (job >= args.jobs) return;
  const Index item = out_item(args, job);
  if (item < 0) return;
  const int first_row = warp % ROW_GROUPS * 8 * ROW_TILES;
  const int first_lane = warp / ROW_GROUPS % LANE_GROUPS * 8 * LANE_TILES + fragment_column();

  Tile tiles[ROW_TILES][LANE_TILES] = {};
#pragma unroll(ROW_TILES* LANE_TILES > 9 ? 2 : ROW_TILES * LANE_TILES > 3 ? 3 : 6)
  for (int step = 0; step < STEPS; step++) {
    const int flat = 4 * step + fragment_quad(), quad = flat % K_QUADS;
    const bool inside = TERMS * K_QUADS % 4 == 0 || flat < TERMS * K_QUADS;
    const int term = K_QUADS % 4 == 0 ? step / (K_QUADS / 4 + (K_QUADS < 4)) : flat / K_QUADS;
    const Pair pair = term_items(args, job, item, inside ? term : 0);
    const bool present = inside && pair.present;
    Operand rights[LANE_TILES];
    UNROLL for (int v = 0; v < LANE_TILES; v++) {
      Quad<float> value = {};
      if (present && first_lane + 8 * v < LANES)
        value = pair.right[quad * LANES + first_lane + 8 * v];
      rights[v] = split(value);
    }
    UNROLL for (int r = 0; r < ROW_TILES; r++) {
      const Operand left =
          load_left(pair.left, first_row + 8 * r + fragment_column(), quad, present);
      UNROLL for (int v = 0; v < LANE_TILES; v++) {
        tiles[r][v].template add_product<MATRIX == HALF>(left, rights[v]);
      }
    }
  }

  UNROLL for (int r = 0; r < ROW_TILES; r++) {
    UNROLL for (int v = 0; v < LANE_TILES; v++) {
      const int quad = first_row / 2 + 4 * r + fragment_quad(), lane = first_lane + 8 * v;
      if (quad >= OUT_QUADS || lane >= LANES) continue;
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
