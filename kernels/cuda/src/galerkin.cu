// Coarse links Y and site matrices X by UV and VUV, both on the tensor cores and in registers.
//
// A warp owns TILES × TILES tiles of one pair of chiralities in one slot of one block, so no two
// warps add to the same number. The first slots are Y, and sum over faces. Slot INSIDE is X:
// all of a site's inner hops are summed by UV first, so they need only one VUV.
// The registers leave three warps a scheduler, which fill half the issue slots.
//
// On colour fields a site's parity is its chirality, so a warp skips the sites whose neighbours
// have the other one. VUV then takes a basis of its own, which lies in the diagonal's place.
//
// Constants: COLOUR (else a dense stencil), DIRECTIONS (fine), INSIDE (the number of coarse ones),
// CHIRALITIES, FINE_QUADS (per half of a site, or colour site), VECTORS, TILES, GHOSTS, DIRECT (the
// fine diagonal is added to X; else X starts from 1), THREADS, RESIDENT_BLOCKS.
#include "colour_links.cuh"
#include "tensor.cuh"

struct Args {
  Quad<float>* coarse_links;
  Quad<float>* coarse_diagonal;
  const Quad<float>* basis;
  const Quad<float>* ghost;
  const Quad<float>* links;
  const int* neighbours;
  const int* members;
  const unsigned* hops;
  Index blocks, width, volume, first_ghost;
  double weight, shift_re, shift_im;
  const Quad<float>* diagonal;
};

constexpr int STEPS = (FINE_QUADS + 3) / 4;
constexpr int COARSE_QUADS = (VECTORS + 1) / 2;
constexpr int GROUPS = (VECTORS + 8 * TILES - 1) / (8 * TILES);
constexpr int WORDS = (DIRECTIONS + 31) / 32;
// The pairs of halves of a site that add to one pair of chiralities.
constexpr int HALF_PAIRS = CHIRALITIES == 1 ? 4 : 1;

using Columns = Operands<HalfQuad, TILES>;

// Which part of a fine matrix a thread loads: row and quad within a pair of chiralities.
struct Place {
  int row_chirality, column_chirality, row, quad;
  INLINE bool exists() const { return row < 2 * FINE_QUADS && quad < FINE_QUADS; }
};

INLINE Quad<float> dense_entries(const Quad<float>* matrices, Index matrix, Place at) {
  if (!at.exists()) return {};
  const int row = at.row_chirality * 2 * FINE_QUADS + at.row;
  const int quad = at.column_chirality * FINE_QUADS + at.quad;
  return matrices[(matrix * 2 * FINE_QUADS + quad) * 4 * FINE_QUADS + row];
}

INLINE Quad<float> colour_entries(const Quad<float>* links, int site, int direction, Place at) {
  const auto* words = reinterpret_cast<const LinkWord<SINGLE>*>(links);
  words += LinkWord<SINGLE>::first(site, DIRECTIONS);
  Quad<float> out;
  UNROLL for (int i = 0; i < 2; i++) {
    const int column = 2 * at.quad + i,
              number = 9 * place_of(direction, DIRECTIONS) + 3 * min(at.row, 2) + min(column, 2);
    out.z[i] = float(at.row < 3 && column < 3) * words[number / 2 * LINK_GROUP].z[number % 2];
  }
  return out;
}

// A quad past the last is the last again: it only ever meets zeros.
template <bool LEFT = false>
INLINE void load_basis(const Args& args, int site, int chirality, int quad, int first_vector,
                       Quad<float> (&out)[TILES]) {
  constexpr int SITE_SIZE = (COLOUR ? 1 : 2) * FINE_QUADS * VECTORS;
  const int vector = first_vector + fragment_column();
  const int half = COLOUR ? 0 : chirality;
  const int offset = (half * FINE_QUADS + min(quad, FINE_QUADS - 1)) * VECTORS + vector;
  const Quad<float>* quads = GHOSTS && site >= args.volume
                                 ? args.ghost + offset + (site - args.first_ghost) * SITE_SIZE
                                 : args.basis + offset + Index(site) * SITE_SIZE;
  if constexpr (COLOUR && LEFT) {
    quads = args.diagonal + offset + (chirality * args.volume + site) * SITE_SIZE;
  }
  UNROLL for (int t = 0; t < TILES; t++) {
    const bool exists = VECTORS % (8 * TILES) == 0 || vector + 8 * t < VECTORS;
    out[t] = exists ? quads[8 * t] : Quad<float>{};
  }
}

// Eight rows of the fine operator applied to V at one site, using only the hops in `directions`.
INLINE void uv_step(const Args& args, int site, int neighbours, const unsigned (&directions)[WORDS],
                    bool inside, Place at, int first_vector, Tile (&uv)[TILES]) {
  Quad<float> columns[TILES];
#pragma unroll 1
  for (int direction = 0; direction < DIRECTIONS; direction++) {
    if (!(directions[WORDS == 1 ? 0 : direction / 32] >> direction % 32 & 1)) continue;
    const int neighbour = DIRECTIONS <= WARP
                              ? __shfl_sync(~0u, neighbours, direction)
                              : args.neighbours[Index(site) * DIRECTIONS + direction];
#pragma unroll(STEPS > 3 ? 2 : STEPS)
    for (int step = 0; step < STEPS; step++) {
      at.quad = 4 * step + fragment_quad();
      load_basis(args, neighbour, at.column_chirality, at.quad, first_vector, columns);
      if constexpr (COLOUR) {
        Columns(columns).add(colour_entries(args.links, site, direction, at), uv);
      } else {
        Columns(columns).add(dense_entries(args.links, Index(site) * DIRECTIONS + direction, at),
                             uv);
      }
    }
  }
  UNROLL for (int t = 0; t < TILES; t++) {
    UNROLL for (int i = 0; i < 4; i++) uv[t].c[i] *= inside ? -float(args.weight) : 1;
  }
  if (!DIRECT || !inside) return;
  for (int step = 0; step < STEPS; step++) {
    at.quad = 4 * step + fragment_quad();
    load_basis(args, site, at.column_chirality, at.quad, first_vector, columns);
    Columns(columns).add(dense_entries(args.diagonal, site, at), uv);
  }
}

INLINE void store_tiles(const Args& args, Index block, int slot, Place at, int first_row,
                        int first_column, const Tile (&sums)[TILES][TILES]) {
  constexpr int LANES = 2 * CHIRALITIES * COARSE_QUADS, MATRIX_SIZE = LANES * LANES / 2;
  Quad<float>* out = slot == INSIDE ? args.coarse_diagonal + block * MATRIX_SIZE
                                    : args.coarse_links + (block * INSIDE + slot) * MATRIX_SIZE;
  const Complex<float> shift = {float(args.shift_re + !DIRECT),
                                float(at.row_chirality ? -args.shift_im : args.shift_im)};
  const bool diagonal = slot == INSIDE && at.row_chirality == at.column_chirality;
  UNROLL for (int c = 0; c < TILES; c++) {
    UNROLL for (int r = 0; r < TILES; r++) {
      const int row = first_row + 8 * r + fragment_column();
      const int quad = first_column / 2 + 4 * c + fragment_quad();
      if (row >= 2 * COARSE_QUADS || quad >= COARSE_QUADS) continue;
      Quad<float> value = sums[c][r].quad();
      UNROLL for (int i = 0; i < 2; i++) {
        if (diagonal && row < VECTORS && row == 2 * quad + i) value.z[i] = value.z[i] + shift;
      }
      const int lane = at.row_chirality * 2 * COARSE_QUADS + row;
      out[(at.column_chirality * COARSE_QUADS + quad) * LANES + lane] = value;
    }
  }
}

KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) galerkin(ARGS Args args) {
  Index job = thread_index() / WARP;
  auto take = [&](int choices) {
    const int choice = job % choices;
    job /= choices;
    return choice;
  };
  const int column_chirality = take(CHIRALITIES);
  const int row_chirality = take(CHIRALITIES);
  const int first_row = take(GROUPS) * 8 * TILES, first_column = take(GROUPS) * 8 * TILES;
  const int slot = INSIDE - take(INSIDE + 1);
  const Index block = job;
  if (block >= args.blocks) return;

  // Matrices are stored with the row as the lane, so UV is VUV's left operand.
  Tile sums[TILES][TILES] = {};
  for (int member = 0; member < args.width; member++) {
    unsigned directions[WORDS], any = 0;
    UNROLL for (int w = 0; w < WORDS; w++) {
      any |= directions[w] = args.hops[(slot * args.width + member) * WORDS + w];
    }
    if (slot != INSIDE && !any) continue;
    const int site = args.members[block * args.width + member];
    if constexpr (COLOUR) {
      if (!any || (2 * site >= args.volume) == column_chirality) continue;
    }
    const int neighbours =
        args.neighbours[Index(site) * DIRECTIONS + threadIdx.x % WARP % DIRECTIONS];
    for (int part = 0; part < HALF_PAIRS * STEPS; part++) {
      const int step = part / HALF_PAIRS, pair = part % HALF_PAIRS;
      const Place at = {row_chirality + pair / 2, column_chirality + pair % 2,
                        8 * step + fragment_column()};
      Tile uv[TILES] = {};
      uv_step(args, site, neighbours, directions, slot == INSIDE, at, first_column, uv);
      Quad<float> rows[TILES];
      load_basis<true>(args, site, at.row_chirality, 4 * step + fragment_quad(), first_row, rows);
      UNROLL for (int r = 0; r < TILES; r++) rows[r] = conj(rows[r]);
      const Columns operands(rows);
      UNROLL for (int c = 0; c < TILES; c++) operands.add(uv[c].quad(), sums[c]);
    }
  }
  store_tiles(args, block, slot, {row_chirality, column_chirality}, first_row, first_column, sums);
}
