// The multi-vector Wilson hop with its fused site terms: see Backend.wilson_hop.
//
// A thread takes one site, lane and flavour. Lanes are fastest, so a warp shares a few sites'
// links, and a block covers a compact tile whose neighbours overlap in the L1 cache. With many
// vectors the L2 cache binds, and other tiles or prefetching gain nothing.
//
// Constants: FIELD, MATRIX (precisions), LANES, DAGGER, COMPRESSED, LISTED, GHOSTS, TEMPORAL, PLUS,
// AFTER_BLOCKS, AFTER_SHIFTED, DIAGONAL, DIAGONAL_BLOCKS, DIAGONAL_SHIFTED, ADJOINT_LAST,
// FLAVOURS, AFTER_FACTOR, DIAGONAL_FACTOR, THREADS, RESIDENT_BLOCKS.
#include "flavours.cuh"
#include "hop.cuh"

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
  const unsigned char* is_unit;  // by site, of its time link
  double unit_re, unit_im;
};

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

  const bool ahead_is_unit = TEMPORAL && args.is_unit[site];
  const bool behind_is_unit = TEMPORAL && args.is_unit[neighbours.site[7]];
  const Complex<T> unit = convert<T>(Complex<double>{args.unit_re, args.unit_im});

  Complex<T> sum[12];
  UNROLL for (int step = 0; step < 8; step++) {
    const int direction = step / 2 + step % 2 * 4;
    add_direction<FLAVOURS>(args, direction, site, neighbours.site[direction], own_flavour(), lane,
                            sum, direction == 3 ? ahead_is_unit : direction == 7 && behind_is_unit,
                            unit);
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
