// See Backend.apply_chain. A thread takes one component and lane of a site's slices.
// Constants: FIELD, LS, REAL, DAGGER.
#include "chain.cuh"

struct Args {
  Value* out;
  const Value* source;
  const Step* steps;
  Index count, lanes;
};

KERNEL chain(ARGS Args args) {
  const Index slice = 12 * args.lanes, site = thread_index() / slice,
              entry = thread_index() % slice;
  if (site >= args.count) return;
  const int chirality = 2 * entry >= slice;
  const Index first = site * LS * slice + entry;
  Value x[LS];
  UNROLL for (int k = 0; k < LS; k++) x[k] = args.source[first + slice_at(k, chirality) * slice];
  apply_chain<DAGGER>(args.steps + chirality * LS, x);
  UNROLL for (int k = 0; k < LS; k++) args.out[first + slice_at(k, chirality) * slice] = x[k];
}
