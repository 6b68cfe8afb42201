// The multi-vector Wilson hop with its fused site terms: see Backend.wilson_hop.
//
// A thread takes one site, lane and flavour. Lanes are fastest, so a warp shares a few sites'
// links, and a block covers a compact tile whose neighbours overlap in the L1 cache.
//
// Constants: FIELD, MATRIX (precisions), LANES, DAGGER, COMPRESSED, LISTED, GHOSTS, PLUS,
// AFTER_BLOCKS, AFTER_SHIFTED, DIAGONAL, DIAGONAL_BLOCKS, DIAGONAL_SHIFTED, ADJOINT_LAST,
// FLAVOURS, AFTER_FACTOR, DIAGONAL_FACTOR, THREADS, RESIDENT_BLOCKS.
#include "flavours.cuh"

using T = Lane<FIELD>;
using Stored = MatrixQuad<MATRIX>;
using Factor = Complex<If<MATRIX == DOUBLE, double, float>>;

struct Added {
  const Quad<T>* field;
  double weight;
};

struct alignas(16) NeighbourRow {
  int site[8];
};

struct Args {
  Quad<T>* out;
  const Quad<T>* source;
  const Quad<T>* ghost;
  const NeighbourRow* neighbours;
  const int* sites;
  const Stored* links;
  const Factor* third_row;
  Index count, out_first, source_first, first_ghost, volume;
  double scale;
  TermOf<Stored, AFTER_FACTOR> after;
  TermOf<Stored, DIAGONAL_FACTOR> diagonal_term;
  Added diagonal, plus[3];
};

INLINE int lowest_bit(Quad<double> quad) { return __double_as_longlong(quad.z[0].re) & 1; }
INLINE int lowest_bit(Quad<float> quad) { return __float_as_uint(quad.z[0].re) & 1; }
INLINE int lowest_bit(HalfQuad quad) { return quad.z[0].bits & 1; }

INLINE void load_link(const Args& args, int mu, int site, Complex<T> (&link)[10]) {
  constexpr int QUADS = link_quads(COMPRESSED);
  const Stored* stored = args.links + first_quad(site, 4 * QUADS) + mu * QUADS * GROUP;
  int variant = 0;
  UNROLL for (int q = 0; q < QUADS; q++) {
    const Stored raw = stored[q * GROUP];
    if (q == 0) variant = lowest_bit(raw);
    Quad<T> quad;
    expand(raw, quad);
    link[2 * q] = quad.z[0];
    link[2 * q + 1] = quad.z[1];
  }
  if constexpr (COMPRESSED) {
    const Complex<T> factor = convert<T>(args.third_row[2 * mu + variant]);
    UNROLL for (int i = 0; i < 3; i++) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      link[6 + i] = factor * conj(mul_add(-link[k], link[3 + j], link[j] * link[3 + k]));
    }
  }
}

INLINE void add_direction(const Args& args, int direction, int site, int neighbour, int lane,
                          Complex<T> (&sum)[12]) {
  const bool forward = direction < 4;
  const int mu = direction % 4;
  Complex<T> half[6];
  if (GHOSTS && neighbour >= args.volume) {
    const Index row = (neighbour - args.first_ghost) * FLAVOURS + own_flavour();
    load_components(args.ghost + row * (3 * LANES) + lane, LANES, half);
  } else {
    Complex<T> spinor[12];
    const int row = (neighbour - int(args.source_first)) * FLAVOURS + own_flavour();
    load_components(args.source + Index(row) * (6 * LANES) + lane, LANES, spinor);
    project(spinor, direction, DAGGER, half);
  }
  Complex<T> link[10];
  load_link(args, mu, forward ? site : neighbour, link);
  UNROLL for (int spin = 0; spin < 2; spin++) {
    const int lower = gamma_column(mu, spin), power = projector_power(direction, lower, DAGGER);
    UNROLL for (int a = 0; a < 3; a++) {
      auto entry = [&](int b) { return forward ? link[3 * a + b] : conj(link[3 * b + a]); };
      Complex<T> moved = entry(0) * half[3 * spin];
      UNROLL for (int b = 1; b < 3; b++) moved = mul_add(entry(b), half[3 * spin + b], moved);
      const Complex<T> rebuilt = times_i_power(power, moved);
      sum[3 * spin + a] = direction == 0 ? moved : sum[3 * spin + a] + moved;
      sum[3 * lower + a] = direction == 0 ? rebuilt : sum[3 * lower + a] + rebuilt;
    }
  }
}

INLINE void load_chirality(const Quad<T>* quads, Complex<T> (&out)[6]) {
  UNROLL for (int q = 0; q < 3; q++) {
    const Quad<T> quad = load_once(quads + q * LANES);
    out[2 * q] = quad.z[0];
    out[2 * q + 1] = quad.z[1];
  }
}

INLINE void add_scaled(double weight, const Complex<T> (&in)[6], Complex<T> (&sum)[6]) {
  const T factor = real_constant<T>(weight);
  UNROLL for (int i = 0; i < 6; i++) sum[i] = mul_add(factor, in[i], sum[i]);
}

KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) wilson_hop(ARGS Args args) {
  const Index job = thread_index() / (FLAVOURS * LANES);
  const int lane = thread_index() / FLAVOURS % LANES;
  if (job >= args.count) return;
  const int site = LISTED ? args.sites[job] : int(args.out_first + job);
  const NeighbourRow neighbours = args.neighbours[site];

  Complex<T> sum[12];
  UNROLL for (int step = 0; step < 8; step++) {
    const int direction = step / 2 + step % 2 * 4;
    add_direction(args, direction, site, neighbours.site[direction], lane, sum);
  }

  // All of a site's loads come before its stores, since the output may be one of the added fields.
  const Index offset = ((site - args.out_first) * FLAVOURS + own_flavour()) * (6 * LANES) + lane;
  Complex<T> results[2][6];
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    const Index at = offset + chirality * 3 * LANES;
    Complex<T> value[6], in[6], product[6];
    apply_term<AFTER_BLOCKS, AFTER_SHIFTED, DAGGER>(args.after, site, chirality,
                                                    sum + 6 * chirality, value);
    UNROLL for (int i = 0; i < 6; i++) value[i] = real_constant<T>(args.scale) * value[i];
    if constexpr (DIAGONAL) {
      load_chirality(args.diagonal.field + at, in);
      apply_term<DIAGONAL_BLOCKS, DIAGONAL_SHIFTED, DAGGER>(args.diagonal_term, site, chirality, in,
                                                            product);
      add_scaled(args.diagonal.weight, product, value);
    }
    UNROLL for (int p = 0; p < PLUS; p++) {
      load_chirality(args.plus[p].field + at, in);
      add_scaled(args.plus[p].weight, in, value);
    }
    if constexpr (ADJOINT_LAST) {
      apply_term<AFTER_BLOCKS, AFTER_SHIFTED, true>(args.after, site, chirality, value,
                                                    results[chirality]);
    } else {
      UNROLL for (int i = 0; i < 6; i++) results[chirality][i] = value[i];
    }
  }
  UNROLL for (int q = 0; q < 6; q++) {
    const Complex<T>* pair = results[q / 3] + q % 3 * 2;
    store_once(args.out + offset + q * LANES, Quad<T>{pair[0], pair[1]});
  }
}
