// Long sums out[i][v] = scale Σ_terms Σ_k L[k][i] R[k][v] + Σ plus on the tensor cores: the coarse
// Dslash, and with L conjugated, restriction and Gram matrices.
//
// A block takes a patch of one job's result. Its TEAMS take turns at the steps of the sum, four
// quads of k each, and add up at the end. Of the shape, only TEAMS affects the order of the sum.
// A team streams its steps through shared memory, STAGES deep. It has ROW_WARPS × LANE_WARPS warps
// of ROW_TILES × LANE_TILES tiles each.
//
// Further constants: MODE, MATRIX (L's precision), ROUNDING (R's), TERMS, K_QUADS, LANES,
// LEFT_LANES (even in 16 bits), HERMITIAN (L is R, and one warp spans the result).
#include "tensor.cuh"

enum Mode { STENCIL, RESTRICT, GRAM };
enum Rounding { EXACT, TO_TF32, TO_HALF };

using Stored = MatrixQuad<MATRIX>;
using Chunk = Quad<float>;  // any 16 bytes

constexpr int MOST_ADDED = 3;

struct Added {
  const Quad<float>* field;  // null after the last
  double weight;
};

struct Args {
  Quad<float>* out;
  const Chunk* left;
  const Chunk* right;
  const Chunk* ghost;
  const int* table;  // neighbours, or aggregates
  const int* sites;
  Index out_first, left_first, right_first, first_ghost;
  Index extent;  // STENCIL: volume; GRAM: halves of sites
  double scale;
  Added plus[MOST_ADDED];
};

constexpr int OUT_QUADS = (LEFT_LANES + 1) / 2, TILES = ROW_TILES * LANE_TILES;
constexpr int TEAM_WARPS = ROW_WARPS * LANE_WARPS, THREADS = TEAMS * TEAM_WARPS * WARP;
constexpr int PATCH_ROWS = 8 * ROW_TILES * ROW_WARPS, PATCH_LANES = 8 * LANE_TILES * LANE_WARPS;
constexpr int ROW_PATCHES = (LEFT_LANES + PATCH_ROWS - 1) / PATCH_ROWS;
constexpr int LANE_PATCHES = (LANES + PATCH_LANES - 1) / PATCH_LANES;
constexpr int QUADS = TERMS * K_QUADS, STEPS = (QUADS + 4 * TEAMS - 1) / (4 * TEAMS);
constexpr int ROWS_PER_CHUNK = sizeof(Chunk) / sizeof(Stored);
constexpr int LEFT_CHUNKS = LEFT_LANES / ROWS_PER_CHUNK;
// A piece is what a warp copies at once: eight chunks for each of a step's four quads.
constexpr int LEFT_PIECES = HERMITIAN ? 0 : (PATCH_ROWS / ROWS_PER_CHUNK + 7) / 8;
constexpr int RIGHT_PIECES = PATCH_LANES / 8, STAGE = (LEFT_PIECES + RIGHT_PIECES) * WARP;
constexpr int STAGED = TEAMS * STAGES * STAGE, PARTIALS = TEAMS > 1 ? THREADS * TILES : 0;

// Where a chunk lies in a stage. Neither copies nor fragments meet in a bank.
INLINE int staged_at(unsigned quad, unsigned chunk) {
  return chunk / 8 * WARP + 8 * quad + (chunk % 8 ^ 2 * quad);
}

// A warp's place in the work.
struct Place {
  Index job;  // STENCIL: the site
  int team, member;
  int patch_row, patch_lane;
  int row, lane;  // within the patch

  INLINE explicit Place(const Args& args) {
    const unsigned warp = threadIdx.x / WARP, block = blockIdx.x;
    job = block / (ROW_PATCHES * LANE_PATCHES);
    if (MODE == STENCIL) job = args.sites ? args.sites[job] : args.out_first + job;
    team = warp / TEAM_WARPS, member = warp % TEAM_WARPS;
    patch_row = block % ROW_PATCHES * PATCH_ROWS;
    patch_lane = block / ROW_PATCHES % LANE_PATCHES * PATCH_LANES;
    row = warp % ROW_WARPS * 8 * ROW_TILES;
    lane = warp / ROW_WARPS % LANE_WARPS * 8 * LANE_TILES;
  }

  // The quad of the whole sum that this thread copies.
  INLINE unsigned copied_quad(int step) const {
    return 4 * (step * TEAMS + team) + threadIdx.x % WARP / 8;
  }
};

// The site, or half of a site, at which a step finds R. Negative if there is none.
INLINE int look_up(const Args& args, const Place& at, int step) {
  if (at.copied_quad(step) >= QUADS) return -1;
  const Index term = at.job * TERMS + at.copied_quad(step) / K_QUADS;
  return MODE != GRAM ? args.table[term] : term < args.extent ? term : -1;
}

// Copies a warp's share of the chunks from `first` on, of a row of WIDTH.
template <int PIECES, int WIDTH>
INLINE void copy_pieces(Chunk* stage, const Chunk* row, int first, int member, bool present) {
  const unsigned chunk = 8 * member + threadIdx.x % 8;
  Chunk* to = stage + staged_at(threadIdx.x % WARP / 8, chunk);
  const Chunk* from = row + (first + chunk);
  UNROLL for (int n = 0; n < PIECES; n += TEAM_WARPS) {
    if (n + member < PIECES && first + chunk + 8 * n < WIDTH)
      start_copy(to + n * WARP, from + 8 * n, present);
  }
}

template <unsigned WIDTH>
INLINE const Chunk* row_of(const Chunk* items, unsigned item, unsigned quad) {
  return items + (Bits(item) * (K_QUADS * WIDTH) + quad * WIDTH);
}

INLINE void fetch(const Args& args, const Place& at, int step, int item, Chunk* stage) {
  if (step < STEPS) {
    const unsigned flat = at.copied_quad(step), quad = flat % K_QUADS;
    const bool present = MODE == STENCIL ? QUADS % (4 * TEAMS) == 0 || flat < QUADS : item >= 0;
    const Chunk *left = args.left, *right = args.right;
    if (present && MODE == STENCIL) {
      left += at.job * (QUADS * LEFT_CHUNKS) + flat * LEFT_CHUNKS;
      const bool is_ghost = item >= int(args.extent);
      right = row_of<LANES>(is_ghost ? args.ghost : right,
                            item - int(is_ghost ? args.first_ghost : args.right_first), quad);
    } else if (present) {
      left = row_of<LEFT_CHUNKS>(left, item - 2 * args.left_first, quad);
      right = row_of<LANES>(right, item - 2 * args.right_first, quad);
    }
    copy_pieces<LEFT_PIECES, LEFT_CHUNKS>(stage, left, at.patch_row / ROWS_PER_CHUNK, at.member,
                                          present);
    copy_pieces<RIGHT_PIECES, LANES>(stage + LEFT_PIECES * WARP, right, at.patch_lane, at.member,
                                     present);
  }
  close_copies();
}

// The tiles on and above the diagonal of R†R, conjugated.
template <int N>
INLINE void add_upper_tiles(const Quad<float> (&rights)[N], Tile* tiles) {
  UNROLL for (int v = 0; v < N; v++) {
    const Operands<Quad<float>, 1> operand({rights[v]});
    UNROLL for (int r = 0; r <= v; r++) {
      Tile part[1] = {};
      operand.add_briefly(conj(rights[r]), part);
      tiles[r * N + v] += part[0];
    }
  }
}

// Rows and lanes past the end hold anything, and reach only results that are not stored.
// Where L is to be conjugated, R and the result are instead.
template <typename Left>
INLINE void add_step(const Chunk* stage, const Place& at, Tile (&tiles)[ROW_TILES][LANE_TILES]) {
  Quad<float> rights[LANE_TILES];
  UNROLL for (int v = 0; v < LANE_TILES; v++) {
    const int lane = at.lane + 8 * v + fragment_column();
    rights[v] = stage[LEFT_PIECES * WARP + staged_at(fragment_quad(), lane)];
    if (MODE != STENCIL) rights[v] = conj(rights[v]);
  }
  auto stored = [&](int r) {
    const int row = at.row + 8 * r + fragment_column();
    const Chunk* chunk = stage + staged_at(fragment_quad(), row / ROWS_PER_CHUNK);
    return reinterpret_cast<const Left*>(chunk)[row % ROWS_PER_CHUNK];
  };
  if constexpr (HERMITIAN) {
    add_upper_tiles(rights, tiles[0]);
  } else if constexpr (ROUNDING == TO_HALF) {
    Left rounded[LANE_TILES];
    UNROLL for (int v = 0; v < LANE_TILES; v++) narrow(rights[v], rounded[v]);
    UNROLL for (int r = 0; r < ROW_TILES; r++) multiply_add(stored(r), rounded, tiles[r]);
  } else {
    const Operands<Quad<float>, LANE_TILES> operands(rights);
    UNROLL for (int r = 0; r < ROW_TILES; r++) {
      Quad<float> left;
      expand(stored(r), left);
      if constexpr (ROUNDING == TO_TF32) {
        multiply_add(left, operands.heads, tiles[r]);
      } else if constexpr (MATRIX == HALF && STEPS <= 32) {
        operands.template add_briefly<true>(left, tiles[r]);
      } else {
        operands.template add<MATRIX == HALF>(left, tiles[r]);
      }
    }
  }
}

// Entry (lane, row) of a Hermitian result, and its neighbour, from the quad at (row, lane).
INLINE void store_mirrored(Quad<float>* out, int row, int lane, Quad<float> value) {
  UNROLL for (int i = 0; i < 2; i++) {
    if (lane < 2 * OUT_QUADS)
      out[lane / 2 * LANES + row + i].z[lane % 2] =
          lane < LANES ? conj(value.z[i]) : Complex<float>{};
  }
}

// Stores tiles team, team + TEAMS, … of a warp's share of the patch.
template <int N>
INLINE void store_tiles(const Args& args, const Place& at, const Tile (&sums)[N]) {
  const Index first = (at.job - args.out_first) * OUT_QUADS * LANES;
  int places[N];
  Quad<float> values[N];
  UNROLL for (int n = 0; n < N; n++) {
    const unsigned tile = n * TEAMS + at.team % TEAMS, r = tile / LANE_TILES, v = tile % LANE_TILES;
    const int row = at.patch_row + at.row + 8 * r + 2 * fragment_quad();
    const int lane = at.patch_lane + at.lane + 8 * v + fragment_column();
    values[n] = MODE == STENCIL ? scaled(args.scale, sums[n].quad()) : conj(sums[n].quad());
    if (LEFT_LANES % 2 && row + 1 == LEFT_LANES) values[n].z[1] = {};
    if (HERMITIAN && r < v) store_mirrored(args.out + first, row, lane, values[n]);
    const bool is_stored =
        tile < TILES && row < LEFT_LANES && lane < LANES && !(HERMITIAN && r > v);
    places[n] = is_stored ? row / 2 * LANES + lane : -1;
  }
  // One of these may be the output, so no load could overtake a store.
  UNROLL for (int p = 0; p < (MODE == STENCIL ? MOST_ADDED : 0); p++) {
    if (!args.plus[p].field) break;
    Quad<float> added[N] = {};
    UNROLL for (int n = 0; n < N; n++) {
      if (places[n] >= 0) added[n] = args.plus[p].field[first + places[n]];
    }
    UNROLL for (int n = 0; n < N; n++) {
      UNROLL for (int i = 0; i < 2; i++) {
        values[n].z[i] = mul_add(float(args.plus[p].weight), added[n].z[i], values[n].z[i]);
      }
    }
  }
  UNROLL for (int n = 0; n < N; n++) {
    if (places[n] >= 0) args.out[first + places[n]] = values[n];
  }
}

KERNEL __launch_bounds__(THREADS, 1) long_product(ARGS Args args) {
  __shared__ Chunk shared[STAGED > PARTIALS ? STAGED : PARTIALS];
  const Place at(args);
  Chunk* stages = shared + at.team * STAGES * STAGE;

  int items[STAGES];
  UNROLL for (int step = 0; step < STAGES; step++) items[step] = look_up(args, at, step);
  UNROLL for (int step = 0; step < STAGES - 1; step++) {
    fetch(args, at, step, items[step], stages + step * STAGE);
  }
  Tile tiles[ROW_TILES][LANE_TILES] = {};
  int item = items[STAGES - 1], filled = 0, spent = STAGES - 1;
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    await_copies<STAGES - 2>();
    TEAM_WARPS == 1 ? __syncwarp() : __syncthreads();
    fetch(args, at, step + STAGES - 1, item, stages + spent * STAGE);
    item = look_up(args, at, step + STAGES);
    add_step<Stored>(stages + filled * STAGE, at, tiles);
    spent = filled, filled = filled + 1 == STAGES ? 0 : filled + 1;
  }

  Tile sums[(TILES + TEAMS - 1) / TEAMS] = {};
  if constexpr (TEAMS == 1) {
    UNROLL for (int n = 0; n < TILES; n++) sums[n] = tiles[n / LANE_TILES][n % LANE_TILES];
  } else {
    struct alignas(16) Partial : Tile {};
    const auto partials = reinterpret_cast<Partial*>(shared);
    __syncthreads();
    UNROLL for (int n = 0; n < TILES; n++) {
      partials[n * THREADS + threadIdx.x] = {tiles[n / LANE_TILES][n % LANE_TILES]};
    }
    __syncthreads();
    UNROLL for (int n = 0; n < TILES; n += TEAMS) {
      if (TILES % TEAMS && n + at.team >= TILES) continue;
      UNROLL for (int team = 0; team < TEAMS; team++) {
        const int thread = team * (THREADS / TEAMS) + threadIdx.x % (THREADS / TEAMS);
        const Partial partial = partials[(n + at.team) * THREADS + thread];
        sums[n / TEAMS] += partial;
      }
    }
  }
  store_tiles(args, at, sums);
}
