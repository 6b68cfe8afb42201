// Filling fields and moving them between precisions and layouts. Constants: OUT, IN (precisions).
#include "field_access.cuh"

using Real = If<OUT == DOUBLE || IN == DOUBLE, double, float>;

struct CopyArgs {
  void* out;
  const void* source;
  Index rows, vectors, out_vectors, out_start, source_vectors, source_start;
};

KERNEL copy_vectors(ARGS CopyArgs args) {
  RowThread thread(args.vectors);
  Index row = thread.row();
  if (row >= args.rows) return;
  auto value =
      read_quad<IN, Real>(args.source, row, args.source_vectors, args.source_start + thread.vector);
  write_quad<OUT>(args.out, row, args.out_vectors, args.out_start + thread.vector, value);
}

// `values` is (listed site, vector, component).
struct ListArgs {
  void* field;
  void* values;
  const int* sites;
  Index rows, vectors, components, quads, first, count;
};

struct ListedQuad {
  Index row;  // in the field; -1 where it lacks the site
  Index values;
  int quad;
  INLINE ListedQuad(const ListArgs& args, RowThread thread) {
    Index listed = thread.row() / args.quads, site = args.sites[listed] - args.first;
    quad = thread.row() % args.quads;
    row = site >= 0 && site < args.count ? site * args.quads + quad : -1;
    values = (listed * args.vectors + thread.vector) * args.components;
  }
};

KERNEL load_sites(ARGS ListArgs args) {
  RowThread thread(args.vectors);
  if (thread.row() >= args.rows) return;
  ListedQuad at(args, thread);
  if (at.row < 0) return;
  auto values = static_cast<const Complex<If<IN == DOUBLE, double, float>>*>(args.values);
  Quad<Real> quad = {};
  UNROLL for (int i = 0; i < 2; i++) {
    int component = plain_index(2 * at.quad + i, args.components);
    if (component >= 0) quad.z[i] = convert<Real>(values[at.values + component]);
  }
  write_quad<OUT>(args.field, at.row, args.vectors, thread.vector, quad);
}

KERNEL unload_sites(ARGS ListArgs args) {
  RowThread thread(args.vectors);
  if (thread.row() >= args.rows) return;
  ListedQuad at(args, thread);
  Quad<Real> quad = {};
  if (at.row >= 0) quad = read_quad<IN, Real>(args.field, at.row, args.vectors, thread.vector);
  UNROLL for (int i = 0; i < 2; i++) {
    int component = plain_index(2 * at.quad + i, args.components);
    if (component >= 0) static_cast<Complex<Real>*>(args.values)[at.values + component] = quad.z[i];
  }
}

struct NoiseArgs {
  void* out;
  const Index* global_sites;
  Index sites, vectors, components, quads, first, first_vector;
  Bits key;
  double offset;
};

// A row of threads fills a whole site, which shares the site's hash.
KERNEL fill_noise(ARGS NoiseArgs args) {
  RowThread thread(args.vectors);
  Index site = thread.row();
  if (site >= args.sites) return;
  Bits site_hash = mix(args.key + GOLDEN * args.global_sites[args.first + site]);
  Bits vector = Bits(args.first_vector + thread.vector) << 32;
  Real offset = args.offset, unit = 1.0 / (1 << 24);
  for (int q = 0; q < args.quads; q++) {
    Quad<Real> quad = {};
    UNROLL for (int i = 0; i < 2; i++) {
      int component = plain_index(2 * q + i, args.components);
      if (component < 0) continue;
      Bits bits = mix(site_hash + GOLDEN * (vector + component + 1));
      quad.z[i] = {int(bits >> 40) * unit + offset, int(bits >> 16 & 0xffffff) * unit + offset};
    }
    write_quad<OUT>(args.out, site * args.quads + q, args.vectors, thread.vector, quad);
  }
}
