// Coarse links Y and site matrices X of a Wilson operator: sums over sites of W† · UV, where W is
// V, or A⁻†V if preconditioned. Threads work out both factors, and team_products.cuh sums them.
//
// A team sums one face for its Y. All teams of a thread block share an X, and take neighbouring
// sites, which meet in the L1 cache. Thread blocks of the two kinds alternate: the L2 cache could
// not hold the time slices of an X on every multiprocessor.
//
// Constants: VECTORS, TILES, TEAMS, GHOSTS, DIRECT (the term is added to X; else X starts from 1),
// BLOCKS, SHIFTED (the term), ROUGH, HOPS_AHEAD (how early X loads V), RESIDENT_BLOCKS.
#include "team_products.cuh"
#include "teams.cuh"

struct Args {
  Complex<float>* coarse_links;
  Complex<float>* coarse_diagonal;
  const Quad<float>* basis;
  const Quad<float>* ghost;
  const Quad<float>* links;
  const int* neighbours;
  const int* members;
  const unsigned* hops;
  const int* ahead;
  const int* faces;
  Index width, volume, first_ghost;
  double weight, shift_re, shift_im;
  TermArgs<Quad<float>> term;
};

constexpr int DIRECTIONS = 8, INSIDE = DIRECTIONS;
constexpr int THREADS = TEAMS * TEAM_THREADS, PANELS = (VECTORS + PANEL - 1) / PANEL;
constexpr int LINK_QUADS = 5, TERM_QUADS = BLOCKS == NO_BLOCKS ? 0 : 2 * block_quads(BLOCKS);
// Of both factors. V's entries are small, and their tails would underflow.
constexpr float SCALE = 16;

// As a hop needs it: a backward one is daggered.
struct alignas(16) Link {
  If<ROUGH, Half2, Complex<float>> entries[9];
};

// The spare quad avoids bank conflicts.
struct Term {
  Quad<float> quads[TERM_QUADS + 1];
};

struct Shared {
  union {
    Rows rows[TEAMS][2];
    Complex<float> sums[TEAMS][4][TEAM_THREADS];
  };
  union {
    struct {
      Link links[TEAMS][SITES];
      Term terms[TEAMS][SITES];
    } face;
    Link inner_links[TEAMS][DIRECTIONS][SITES];
  };
};

// A vector past the last is the last again, and its sums are dropped.
struct Place {
  Index block;
  int first_row, first_column;

  INLINE int row() const { return min(first_row + own_vector(), VECTORS - 1); }
  INLINE int column() const { return min(first_column + own_vector(), VECTORS - 1); }
};

INLINE const Quad<float>* basis_at(const Args& args, int site, int vector) {
  constexpr int SITE_SIZE = 6 * VECTORS;
  return GHOSTS && site >= args.volume ? args.ghost + vector + (site - args.first_ghost) * SITE_SIZE
                                       : args.basis + vector + Index(site) * SITE_SIZE;
}

INLINE const Quad<float>* link_at(const Args& args, int site, int neighbour, int direction) {
  return args.links + first_quad(direction < 4 ? site : neighbour, 4 * LINK_QUADS) +
         direction % 4 * LINK_QUADS * GROUP;
}

INLINE const Quad<float>* term_at(const Args& args, int site) {
  return args.term.blocks + first_quad(site, TERM_QUADS);
}

struct Spinor {
  Complex<float> halves[2][6];

  INLINE void load(const Args& args, int site, int vector, bool last_use = false) {
    const Quad<float>* quads = basis_at(args, site, vector);
    UNROLL for (int q = 0; q < 6; q++) {
      const Quad<float> quad = load_early(quads + q * VECTORS, PANELS == 1 && last_use);
      UNROLL for (int i = 0; i < 2; i++) halves[q / 3][q % 3 * 2 + i] = quad.z[i];
    }
  }

  INLINE Spinor times(float factor) const {
    Spinor out;
    UNROLL for (int i = 0; i < 12; i++) out.halves[i / 6][i % 6] = factor * halves[i / 6][i % 6];
    return out;
  }

  INLINE void transport(const Link link, Chiral (&out)[2]) const {
    UNROLL for (int c = 0; c < 2; c++) out[c] = Chiral::of(halves[c]).transported(link.entries);
  }
};

INLINE void narrow(Complex<float> value, Complex<float>& out) { out = value; }
INLINE void narrow(Complex<float> value, Half2& out) { out = pack_halves(value.re, value.im); }

// A link or term on its way to shared memory, a step ahead of its use. THREADS take a quad in turn.
template <int QUADS, int THREADS>
struct Relay {
  static constexpr int EACH = (QUADS + THREADS - 1) / THREADS;
  int first;
  Quad<float> held[EACH ? EACH : 1];

  INLINE void load(const Quad<float>* quads) {
    UNROLL for (int n = 0; n != EACH; n++) {
      held[n] = load_early(quads + min(first + n * THREADS, QUADS - 1) * GROUP, false);
    }
  }

  INLINE void store(Term& term) const {
    UNROLL for (int n = 0; n != EACH; n++) {
      if (first + n * THREADS < QUADS) term.quads[first + n * THREADS] = held[n];
    }
  }

  INLINE void store(Link& link, bool dagger) const {
    UNROLL for (int n = 0; n < 2 * EACH; n++) {
      const Complex<float> value = held[n / 2].z[n % 2];
      const int index = 2 * (first + n / 2 * THREADS) + n % 2;
      const int target = dagger && index < 8 ? 3 * index % 8 : index;
      if (index < 9) narrow({value.re, dagger ? -value.im : value.im}, link.entries[target]);
    }
  }
};

// One chirality of W, from a term whose quads lie STRIDE apart.
template <int STRIDE>
INLINE Chiral left_factor(const Args& args, const Quad<float>* quads, const Spinor& v,
                          int chirality) {
  if (DIRECT) return Chiral::of(v.halves[chirality]);
  const TermArgs<Quad<float>> term = {quads, args.term.shift_re, args.term.shift_im};
  Complex<float> product[6];
  apply_term<BLOCKS, SHIFTED, true, STRIDE>(term, 0, chirality, v.halves[chirality], product);
  return Chiral::of(product);
}

INLINE void store_entry(const Args& args, Place at, int slot, int chirality, int tile, int entry,
                        Complex<float> value) {
  constexpr int PADDED = VECTORS + VECTORS % 2, SIZE = 2 * PADDED;
  const int row = at.first_row + 8 * tile + Sum::row(entry);
  const int column = at.first_column + 8 * own_tile() + Sum::column();
  if (VECTORS % PANEL && max(row, column) >= PADDED) return;
  value = 1 / (SCALE * SCALE) * value;
  if (slot == INSIDE && !DIRECT) value = -float(args.weight) * value;
  if (slot == INSIDE && chirality == Sum::column_chirality(entry) && row == column) {
    const float twist = args.shift_im;
    value = value + Complex<float>{float(args.shift_re + !DIRECT), chirality ? -twist : twist};
  }
  if (VECTORS % 2 && max(row, column) == VECTORS) value = {};
  Complex<float>* out = slot == INSIDE
                            ? args.coarse_diagonal + at.block * SIZE * SIZE
                            : args.coarse_links + (at.block * DIRECTIONS + slot) * SIZE * SIZE;
  out[entry_offset(Sum::column_chirality(entry) * PADDED + column, chirality * PADDED + row,
                   SIZE)] = value;
}

// Sums the face between a block and the next along an axis. The coarse links across it in both
// directions need V on both sides, so a pair of teams shares them. Each reads only its far side,
// for its own UV and for the other's W. At the rank's edge these two are different sites.
//
// With γ the upper right block of ∓γμ, the projector is (1, γ)† (1, γ). So the lower halves of both
// factors take γ, and then all rows meet the same columns. The phase of γ is left to the end.
INLINE void sum_face(const Args& args, Place at, int team, int mu, Shared& shared) {
  const bool backward = team % 2;
  const int direction = mu + 4 * backward, next_block = args.ahead[4 * at.block + mu];
  const int* face = args.faces + direction * (args.width + 1);
  const int count = face[0], across = args.faces[(direction ^ 4) * (args.width + 1) + 1] - face[1];
  const int* far_members = args.members + (backward ? at.block : next_block) * args.width + across;
  if (backward) at.block = next_block;

  struct Visit {
    int near, far, neighbour;
  };
  auto member_at = [&](int first) { return face[1 + min(first + own_site(), count - 1)]; };
  auto visit_of = [&](int member) {
    const int near = args.members[at.block * args.width + member], far = far_members[member];
    return Visit{near, far, GHOSTS ? args.neighbours[Index(near) * DIRECTIONS + direction] : far};
  };
  Spinor far;
  Relay<LINK_QUADS, PANEL> link_relay = {own_vector()};
  Relay<DIRECT ? 0 : TERM_QUADS, PANEL> term_relay = {own_vector()};
  auto load = [&](Visit visit) {
    far.load(args, visit.far, at.row(), true);
    link_relay.load(link_at(args, visit.near, visit.neighbour, direction));
    term_relay.load(term_at(args, visit.far));
  };
  auto turned = [&](Chiral lower) { return lower.reordered(mu).times(gamma_signs<Pair>(mu, 1)); };
  Link& link = shared.face.links[team][own_site()];
  Term& term = shared.face.terms[team][own_site()];

  Sum sums[2][TILES] = {};
  Visit visit = visit_of(member_at(0)), next = visit_of(member_at(SITES));
  int first = 0, later_member = member_at(2 * SITES);
  load(visit);
  do {
    link_relay.store(link, backward);
    term_relay.store(term);
    const float size = first + own_site() < count ? SCALE : 0;
    const Spinor v = far.times(size);
    const Visit current = visit;
    visit = next, next = visit_of(later_member), later_member = member_at(first + 3 * SITES);
    Spinor source = v;
    const bool apart = PANELS > 1 || current.neighbour != current.far;
    if ((PANELS > 1 || GHOSTS) && apart) source.load(args, current.neighbour, at.column());
    load(visit);
    sync_team<2 * TEAM_THREADS>(team / 2);

    shared.rows[team ^ 1][0].write(left_factor<1>(args, term.quads, v, 0));
    shared.rows[team ^ 1][1].write(turned(left_factor<1>(args, term.quads, v, 1)));
    if ((PANELS > 1 || GHOSTS) && apart) source = source.times(size);
    Chiral uv[2];
    source.transport(link, uv);
    uv[1] = turned(uv[1]);
    const Columns columns(uv);
    sync_team<2 * TEAM_THREADS>(team / 2);

    UNROLL for (int r = 0; r < 2; r++) add_products(shared.rows[team][r], columns, sums[r]);
  } while ((first += SITES) < count);

  const auto phase = times_i_power(projector_power(direction, 0, false), Complex<float>{1, 0});
  UNROLL for (int r = 0; r < 2; r++) {
    UNROLL for (int t = 0; t < TILES; t++) {
      UNROLL for (int i = 0; i < 4; i++) {
        Complex<float> value = {sums[r][t].re[i], sums[r][t].im[i]};
        if (r != Sum::column_chirality(i)) value = (r ? conj(phase) : phase) * value;
        store_entry(args, at, direction, r, t, i, value);
      }
    }
  }
}

// Adds (1 ∓ γμ) U times a neighbour to UV, whose indices are the chirality of row and column.
INLINE void add_hop(const Link& link, const Spinor& source, int direction, Chiral (&uv)[2][2]) {
  Chiral moved[2];
  source.transport(link, moved);
  UNROLL for (int c = 0; c < 2; c++) {
    const int mu = direction % 4, power = projector_power(direction, 2 * (1 - c), false);
    uv[c][c].add(pair_of<Pair>(SCALE, SCALE), moved[c]);
    uv[1 - c][c].add(gamma_signs<Pair>(mu, SCALE), moved[c].reordered(mu).times_i(power));
  }
}

// Turns the hops into the whole operator. A weight in 16 bits would shift the mass.
INLINE void add_term(const Args& args, int site, int vector, Chiral (&uv)[2][2]) {
  Spinor v;
  v.load(args, site, vector);
  UNROLL for (int c = 0; c < 2; c++) {
    Complex<float> same[6], mixed[6];
    apply_term<BLOCKS, SHIFTED, false>(args.term, site, c, v.halves[c], same);
    UNROLL for (int i = 0; i < 6; i++) {
      same[i] = mul_add(-float(args.weight), uv[c][c].component(i), SCALE * same[i]);
      mixed[i] = -float(args.weight) * uv[1 - c][c].component(i);
    }
    uv[c][c] = Chiral::of(same), uv[1 - c][c] = Chiral::of(mixed);
  }
}

// Of a site's eight threads in a warp, each holds its neighbour in one direction, or −1 if outside.
INLINE int neighbour_in(int direction, int neighbours) {
  return __shfl_sync(~0u, neighbours, 8 * own_site() + direction);
}

// Asks for what no earlier site has met: the neighbour in t, the links and the term.
INLINE void prefetch_site(const Args& args, int site, int neighbours, int vector) {
  const int later = neighbour_in(3, neighbours);
  // Two vectors share 32 bytes, so each takes every other quad.
  const Quad<float>* quads =
      basis_at(args, later < 0 ? site : later, vector) + vector % 2 * VECTORS;
  UNROLL for (int q = 0; q < 6; q += 2) prefetch(quads + q * VECTORS);
  for (int q = own_vector(); q < 4 * LINK_QUADS; q += PANEL)
    prefetch(link_at(args, site, site, 0) + q * GROUP);
  for (int q = own_vector(); q < TERM_QUADS; q += PANEL) prefetch(term_at(args, site) + q * GROUP);
}

// Adds up the teams' shares of one tile of X.
INLINE void store_total(const Args& args, Place at, int chirality, int tile, const Sum& share,
                        Shared& shared) {
  const int thread = threadIdx.x % TEAM_THREADS;
  __syncthreads();
  UNROLL for (int i = 0; i < 4; i++) {
    shared.sums[own_team()][i][thread] = {share.re[i], share.im[i]};
  }
  __syncthreads();
  UNROLL for (int first = 0; first < 4; first += TEAMS) {
    Complex<float> total = {};
    UNROLL for (int team = 0; team < TEAMS; team++) {
      total = total + shared.sums[team][first + own_team()][thread];
    }
    store_entry(args, at, INSIDE, chirality, tile, first + own_team(), total);
  }
}

// A site's inner hops are added up first, and so need only one product. Only the rough sum waits
// for memory enough to gain from prefetches and pinned loads.
INLINE void sum_inside(const Args& args, Place at, Shared& shared) {
  constexpr int STEP = TEAMS * SITES;
  const int width = args.width, team = own_team(), own_direction = threadIdx.x % DIRECTIONS;
  const int offset = team * SITES + own_site();
  auto member_at = [&](int first) { return min(first + offset, width - 1); };
  auto site_at = [&](int first) { return args.members[at.block * width + member_at(first)]; };
  auto neighbours_of = [&](int site, int first) {
    const int inner = args.hops[INSIDE * args.width + member_at(first)] >> own_direction & 1;
    return args.neighbours[Index(site) * DIRECTIONS + own_direction] | (inner - 1);
  };
  Relay<LINK_QUADS, TILES> link_relay = {own_tile()};
  auto load_links = [&](int site, int neighbours) {
    link_relay.load(link_at(args, site, neighbours < 0 ? site : neighbours, own_direction));
  };
  // Hops in t and z miss the L1 cache, so each is loaded while one in x or y is worked on.
  constexpr unsigned ORDER = 0x56124703;  // a digit for each turn, from the right
  auto direction_of = [](int turn) { return int(ORDER >> 4 * turn & 7); };
  auto& links = shared.inner_links[team];

  Sum sums[2][TILES] = {};
  int site = site_at(0), next = site_at(STEP), neighbours = neighbours_of(site, 0);
  load_links(site, neighbours);
  for (int first = 0; first < width; first += STEP) {
    const int after_next = site_at(first + 2 * STEP);
    const int next_neighbours = neighbours_of(next, first + STEP);
    int found[DIRECTIONS];
    Spinor v, sources[DIRECTIONS];
    auto load_source = [&](int turn) {
      found[turn] = neighbour_in(direction_of(turn), neighbours);
      const bool last_use = direction_of(turn) == 7 && found[turn] >= 0;
      sources[turn].load(args, found[turn] < 0 ? site : found[turn], at.column(), last_use);
    };
    v.load(args, site, at.row());
    UNROLL for (int turn = 0; turn < HOPS_AHEAD; turn++) load_source(turn);
    link_relay.store(links[own_direction][own_site()], own_direction >= 4);
    v = v.times(first + offset < width ? SCALE : 0);
    Chiral w[2];
    UNROLL for (int r = 0; r < 2; r++) w[r] = left_factor<GROUP>(args, term_at(args, site), v, r);
    if (ROUGH) prefetch_site(args, next, next_neighbours, at.column());
    sync_team<TEAM_THREADS>(team);

    UNROLL for (int r = 0; r < 2; r++) shared.rows[team][r].write(w[r]);
    Chiral uv[2][2] = {};
    UNROLL for (int turn = 0; turn < DIRECTIONS; turn++) {
      if (turn + HOPS_AHEAD < DIRECTIONS) load_source(turn + HOPS_AHEAD);
      if (ROUGH) pin_loads();
      const int direction = direction_of(turn);
      if (found[turn] >= 0) add_hop(links[direction][own_site()], sources[turn], direction, uv);
    }
    if (DIRECT) add_term(args, site, at.column(), uv);
    site = next, neighbours = next_neighbours, next = after_next;
    load_links(site, neighbours);
    sync_team<TEAM_THREADS>(team);

    UNROLL for (int r = 0; r < 2; r++) add_products(shared.rows[team][r], Columns(uv[r]), sums[r]);
  }
  UNROLL for (int r = 0; r < 2; r++) {
    UNROLL for (int t = 0; t < TILES; t++) store_total(args, at, r, t, sums[r][t], shared);
  }
}

KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) galerkin(ARGS Args args) {
  static_assert(TEAMS == 2 || TEAMS == 4);
  __shared__ Shared shared;
  unsigned job = blockIdx.x;
  auto take = [&](int choices) {
    const int choice = job % choices;
    job /= choices;
    return choice;
  };
  const int first_row = take(PANELS) * PANEL, first_column = take(PANELS) * PANEL;
  const int part = take(1 + DIRECTIONS / TEAMS);
  const Place at = {job, first_row, first_column};
  // The shuffle tells the compiler that a warp stays together.
  const int team = __shfl_sync(~0u, own_team(), 0);
  if (part == 0) {
    sum_inside(args, at, shared);
  } else {
    sum_face(args, at, team, ((part - 1) * TEAMS + team) / 2, shared);
  }
}
