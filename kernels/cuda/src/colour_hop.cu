// The hop of colour fields: see Backend.colour_hop.
//
// A thread takes one site and SHARE of its lanes, over which it spreads the cost of loading a link.
// Lanes are fastest, so a warp shares a few sites' links, and a block covers a compact tile.
//
// Constants: FIELD, MATRIX (precisions), DIRECTIONS, LANES, LISTED, GHOSTS, PLUS, SHARE, THREADS,
// RESIDENT_BLOCKS, SPREAD, STREAM (links, added fields and the earliest time slice leave the
// caches first).
#include "colour_links.cuh"

using T = Lane<FIELD>;
using Word = LinkWord<MATRIX>;

constexpr int SITE_THREADS = LANES / SHARE;
// In 16 bits the layout is HALF_COLOURS; see field_access.cuh.
constexpr int SITE_NUMBERS = (FIELD == HALF ? 3 : 4) * LANES;

struct Added {
  const Complex<T>* field;
  double weight;
};

// The links of so many directions fill whole words in every precision.
constexpr int RUN = 4;

struct alignas(16) NeighbourRow {
  int site[DIRECTIONS];
};

struct Args {
  Complex<T>* out;
  const Complex<T>* source;
  const Complex<T>* ghost;
  const NeighbourRow* neighbours;
  const int* sites;
  const Word* links;
  Index count, out_first, source_first, first_ghost, volume;
  double scale;
  Added plus[3];
};

template <typename Real>
INLINE void widen(Complex<Real> stored, Complex<Real>& out) {
  out = stored;
}
INLINE void widen(Half2 stored, Complex<float>& out) {
  out = {low_float(stored), high_float(stored)};
}
// Half of the 16-bit arithmetic units cannot pick a register's halves, so a link that serves
// several lanes is SPREAD by instructions of its own.
INLINE void widen(Half2 stored, Complex<Half2>& out) {
  out = {low_twice(stored), high_twice(stored)};
  if (SPREAD) out = {{__byte_perm(stored.bits, 0, 0x1010)}, {__byte_perm(stored.bits, 0, 0x3232)}};
}

using Colours = Complex<T>[SHARE][3];

template <typename Unit>
INLINE Unit load(const Complex<T>* site, int index, bool is_last_use) {
  const Unit* address = reinterpret_cast<const Unit*>(site) + index;
  return is_last_use ? load_once(address) : *address;
}

INLINE void load_colours(const Complex<T>* site, int thread, Colours& out, bool is_last_use) {
  UNROLL for (int s = 0; s < SHARE; s++) {
    const int lane = thread + s * SITE_THREADS;
    if (FIELD != HALF) {
      const auto first = load<Quad<T>>(site, lane, is_last_use);
      out[s][0] = first.z[0], out[s][1] = first.z[1];
      out[s][2] = load<Complex<T>>(site, 2 * (LANES + lane), is_last_use);
    } else if (SHARE % 2) {
      UNROLL for (int a = 0; a < 3; a++) out[s][a] =
          load<Complex<T>>(site, a * LANES + lane, is_last_use);
    } else if (s < SHARE / 2) {
      UNROLL for (int a = 0; a < 3; a++) {
        const auto two_lanes = load<Quad<T>>(site, a * LANES / 2 + lane, is_last_use);
        out[s][a] = two_lanes.z[0], out[s + SHARE / 2][a] = two_lanes.z[1];
      }
    }
  }
}

INLINE void store_colours(Complex<T>* site, int thread, const Colours& values) {
  UNROLL for (int s = 0; s < SHARE; s++) {
    const int lane = thread + s * SITE_THREADS;
    Quad<T>* quads = reinterpret_cast<Quad<T>*>(site) + lane;
    if (FIELD != HALF) {
      store_once(quads, Quad<T>{values[s][0], values[s][1]});
      store_once(quads + LANES, Quad<T>{values[s][2], {}});
    } else if (SHARE % 2) {
      UNROLL for (int a = 0; a < 3; a++) store_once(site + a * LANES + lane, values[s][a]);
    } else if (s < SHARE / 2) {
      UNROLL for (int a = 0; a < 3; a++)
          store_once(quads + a * LANES / 2, Quad<T>{values[s][a], values[s + SHARE / 2][a]});
    }
  }
}

KERNEL __launch_bounds__(THREADS, RESIDENT_BLOCKS) colour_hop(ARGS Args args) {
  const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x;
  const Index job = thread / SITE_THREADS;
  const int lane = thread % SITE_THREADS;
  if (job >= args.count) return;
  const int site = LISTED ? args.sites[job] : int(args.out_first + job);
  const Word* links = args.links + Word::first(site, DIRECTIONS);
  const NeighbourRow neighbours = args.neighbours[site];

  Colours sums = {};
  UNROLL for (int run = 0; run < DIRECTIONS / RUN; run++) {
    constexpr int WORDS = 9 * RUN / Word::NUMBERS;
    Word words[WORDS];
    UNROLL for (int d = 0; d < RUN; d++) {
      const int neighbour = neighbours.site[direction_at(RUN * run + d, DIRECTIONS)];
      const Complex<T>* there = GHOSTS && neighbour >= args.volume
                                    ? args.ghost + (neighbour - args.first_ghost) * SITE_NUMBERS
                                    : args.source + (neighbour - args.source_first) * SITE_NUMBERS;
      Colours colours;
      load_colours(there, lane, colours, STREAM && RUN * run + d == DIRECTIONS - 1);
      UNROLL for (int entry = 0; entry < 9; entry++) {
        const int word = (9 * d + entry) / Word::NUMBERS, place = (9 * d + entry) % Word::NUMBERS;
        if (place == 0) {
          // With one thread to a site, no other will ask for these links.
          const Word* stored = links + (run * WORDS + word) * LINK_GROUP;
          words[word] = LANES == SHARE || STREAM ? load_once(stored) : *stored;
        }
        Complex<T> link;
        widen(words[word].z[place], link);
        UNROLL for (int s = 0; s < SHARE; s++) {
          sums[s][entry / 3] = mul_add(link, colours[s][entry % 3], sums[s][entry / 3]);
        }
      }
    }
  }

  // All loads come before the stores, since the output may be one of the added fields.
  const Index offset = (site - args.out_first) * SITE_NUMBERS;
  UNROLL for (int s = 0; s < SHARE; s++) {
    UNROLL for (int a = 0; a < 3; a++) sums[s][a] = real_constant<T>(args.scale) * sums[s][a];
  }
  UNROLL for (int p = 0; p < PLUS; p++) {
    Colours added;
    load_colours(args.plus[p].field + offset, lane, added, STREAM);
    const T weight = real_constant<T>(args.plus[p].weight);
    UNROLL for (int s = 0; s < SHARE; s++) {
      UNROLL for (int a = 0; a < 3; a++) sums[s][a] = mul_add(weight, added[s][a], sums[s][a]);
    }
  }
  store_colours(args.out + offset, lane, sums);
}
